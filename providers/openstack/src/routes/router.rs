use std::sync::Arc;

use ccm_provider::{
    CheckError, Leadership, async_trait,
    route::{Cluster, Permit, Route, Routes, Survey},
};
use tokio::sync::Mutex;

use super::{
    objects::RouterReply,
    survey::{NO_EXTRA_ROUTES, router_get, survey},
    writes::{Action, Writer},
};
use crate::api::Api;

pub struct Router {
    api: Arc<Api>,
    id: String,
    /// Lets one write run at a time. Neutron reads a router's whole list and writes it back, also where it is asked
    /// to add or remove one route. So of two writes that overlap, one can undo the other.
    write_lock: Mutex<()>,
}

impl Router {
    pub fn new(api: Arc<Api>, id: String) -> Self {
        Self { api, id, write_lock: Mutex::default() }
    }

    pub async fn check(&self) -> Result<(), CheckError> {
        match self.api.get::<RouterReply>(&router_get(&self.id)).await {
            Ok(reply) if reply.router.routes.is_none() => Err(CheckError::Refused(NO_EXTRA_ROUTES.into())),
            Ok(_) => Ok(()),
            Err(failure) if failure.is_item_not_found => Err(CheckError::Refused(format!(
                "[Route] router-id is {:?}, and this project sees no such router",
                self.id
            ))),
            Err(failure) => Err(failure.into_check_error()),
        }
    }

    fn writer<'a>(&'a self, action: Action, leadership: &'a dyn Leadership) -> Writer<'a> {
        Writer { api: &self.api, router: &self.id, action, leadership }
    }
}

#[async_trait]
impl Routes for Router {
    async fn survey(&self, cluster: &Cluster) -> Result<Survey, String> {
        survey(&self.api, &self.id, cluster).await.map_err(|failure| failure.to_string())
    }

    async fn create(&self, routes: &[Route], leadership: &dyn Leadership) -> Vec<Result<(), String>> {
        let _lock = self.write_lock.lock().await;
        self.writer(Action::Add, leadership).routes(routes).await
    }

    async fn delete(&self, routes: &[Route], leadership: &dyn Leadership) -> Vec<Result<(), String>> {
        let _lock = self.write_lock.lock().await;
        self.writer(Action::Remove, leadership).routes(routes).await
    }

    async fn grant(&self, permit: &Permit, leadership: &dyn Leadership) -> Result<(), String> {
        self.writer(Action::Add, leadership).address_pair(permit).await
    }

    async fn revoke(&self, permit: &Permit, leadership: &dyn Leadership) -> Result<(), String> {
        self.writer(Action::Remove, leadership).address_pair(permit).await
    }
}
