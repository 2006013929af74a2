//! What the controller would do for a Service, from the same plans, for `plan`, `explain` and `doctor`.

use std::sync::Arc;

use ccm_provider::load_balancer::{Claim, Error, Service};

use super::{Backends, ServiceObject, backends::View, notices, rules};
use crate::{cloud::GuardedLoadBalancers, controllers::preview::Preview, text::printable};

#[derive(Debug)]
pub enum ServicePreview {
    /// The changes to the Service come before those to the cloud.
    Planned(Preview),
    /// The cloud failed, or is still busy.
    NoAnswer(String),
    /// Another controller serves it, and nothing is left to do.
    NotOurs(String),
    /// It needs a controller that this one does not replace.
    Unsupported(String),
}

pub async fn preview(
    load_balancers: &GuardedLoadBalancers,
    object: &ServiceObject,
    backends: &Backends,
    all: &[Arc<Service>],
) -> ServicePreview {
    let view = View { backends, services: &|| all.to_vec() };
    match try_preview(load_balancers, object, &view).await {
        Ok(preview) => preview,
        Err(Error::Refused(why)) => {
            ServicePreview::Planned(Preview::new(&[], vec![notices::refusal(&object.service, &why)], false))
        }
        Err(error) => ServicePreview::NoAnswer(printable(&error.to_string())),
    }
}

async fn try_preview(
    load_balancers: &GuardedLoadBalancers,
    object: &ServiceObject,
    view: &View<'_>,
) -> Result<ServicePreview, Error> {
    let service = &object.service;
    match load_balancers.claim(service)? {
        Claim::Ours => {}
        Claim::ServedBy(other) => {
            let changes = rules::release(service).describe();
            if changes.is_empty() {
                return Ok(ServicePreview::NotOurs(format!("{other} serves it")));
            }
            return Ok(ServicePreview::Planned(Preview::new(&changes, Vec::new(), true)));
        }
        Claim::Unsupported(why) => return Ok(ServicePreview::Unsupported(printable(&why))),
        _ => return Ok(ServicePreview::NotOurs("the provider does not serve it".into())),
    }
    let plan = load_balancers.open()?.plan(service, view).await?;
    if let Some(what) = plan.pending {
        return Err(Error::Failed(what));
    }
    if !plan.failures.is_empty() {
        return Err(Error::Failed(plan.failures.join("; ")));
    }
    let changes = rules::describe(object, &plan);
    Ok(ServicePreview::Planned(Preview::new(&changes, notices::of_plan(&plan), plan.refusals.is_empty())))
}
