//! The writes to one Service. Its metadata and its status each fail and back off by themselves.

use std::{sync::Arc, time::Duration};

use ccm_provider::load_balancer::{Finalizer, Service};
use k8s_openapi::api::core::v1;
use tokio::time::Instant;

use super::{
    ServiceObject,
    attempts::LONGEST_RETRY,
    context::Context,
    rules::{Edit, FinalizerEdit},
};
use crate::{
    controllers::retries::Retries,
    kubernetes::client::{ApiError, Collection},
};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Section {
    Metadata,
    Status,
}

pub struct ServiceWriter {
    /// The newest version, from the watch or from the reply to a write.
    pub object: Arc<ServiceObject>,
    /// A version that the API server no longer has. A write to it would only conflict again.
    outdated_version: Option<String>,
    retries: Retries<Section>,
}

impl ServiceWriter {
    pub fn new(object: Arc<ServiceObject>) -> Self {
        Self { object, outdated_version: None, retries: Retries::new(LONGEST_RETRY) }
    }

    pub fn has_finalizer(&self) -> bool {
        self.object.service.finalizer != Finalizer::Absent
    }

    /// Whether a newer version is on its way through the watch.
    pub fn is_outdated(&self) -> bool {
        self.outdated_version.as_ref() == Some(&self.object.resource_version)
    }

    /// Makes the writes. A Service gets its finalizer before its address, and loses them in the other order.
    pub async fn write(&mut self, service: &Service, edit: &Edit, context: &Context) {
        if edit.finalizer == FinalizerEdit::Remove {
            self.write_section(Section::Status, service, edit, context).await;
            self.write_section(Section::Metadata, service, edit, context).await;
            return;
        }
        self.write_section(Section::Metadata, service, edit, context).await;
        if edit.finalizer == FinalizerEdit::Leave || self.has_finalizer() {
            self.write_section(Section::Status, service, edit, context).await;
        }
    }

    async fn write_section(&mut self, section: Section, service: &Service, edit: &Edit, context: &Context) {
        let services = Collection::of::<v1::Service>(Some(&service.namespace));
        let call = match section {
            Section::Metadata => {
                edit.metadata_patch(&self.object).map(|patch| services.patch(&service.name, &patch))
            }
            Section::Status => {
                edit.status_patch(&self.object).map(|patch| services.patch_status(&service.name, &patch))
            }
        };
        let Some(call) = call else { return self.retries.forget(&section) };
        if self.is_outdated() || self.retries.is_backing_off(&section) {
            return;
        }
        match context.shared.api.write(&call, &context.fence, None).await {
            Ok(written) => {
                self.object = Arc::new(written);
                context.cache.update(self.object.clone());
                self.retries.forget(&section);
            }
            Err(error)
                if error.is_conflict() || error.is_not_found() || matches!(error, ApiError::NotLeader) =>
            {
                self.outdated_version = Some(self.object.resource_version.clone());
            }
            Err(error) => {
                let name = if section == Section::Status { "status" } else { "finalizer or annotations" };
                self.retries.note_failure(section, format!("cannot write the Service's {name}: {error}"));
            }
        }
    }

    /// Lets every write be tried again at once.
    pub fn start_over(&mut self) {
        self.retries.start_over(Duration::ZERO, |_| true);
    }

    /// Forgets a conflict, which counts only until the next refresh, since a webhook can give one too.
    pub fn forget_conflict(&mut self) {
        self.outdated_version = None;
    }

    pub fn next_retry(&self, after: Instant) -> Option<Instant> {
        self.retries.next_retry(after)
    }

    pub fn failures(&self) -> impl Iterator<Item = &str> {
        self.retries.causes()
    }
}
