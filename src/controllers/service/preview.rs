//! What the controller would do for a Service, from the same plans, for `plan`, `explain` and `doctor`.

use std::sync::Arc;

use ccm_provider::load_balancer::{Claim, Error, LoadBalancers, Plan, Service};

use super::{
    Backends,
    backends::View,
    progress::{failure_notice, plan_notices},
    rules,
    worker::guarded,
};
use crate::{kubernetes::events::Notice, text::printable};

#[derive(Debug)]
pub enum Preview {
    Planned {
        /// To the Service, and then to the cloud.
        changes: Vec<String>,
        warnings: Vec<Notice>,
    },
    Refused(Notice),
    /// The cloud failed, or is still busy.
    NoAnswer(String),
    /// Another controller serves it, and nothing is left to do.
    NotOurs(String),
    /// It needs a controller that this one does not replace.
    Unsupported(String),
}

pub async fn preview(
    load_balancers: Arc<dyn LoadBalancers>,
    service: &Service,
    backends: &Backends,
    all: &[Arc<Service>],
) -> Preview {
    match load_balancers.claim(service) {
        Claim::Ours => {}
        Claim::ServedBy(other) => {
            let changes = rules::release(service).describe();
            if changes.is_empty() {
                return Preview::NotOurs(format!("{other} serves it"));
            }
            return Preview::Planned { changes, warnings: Vec::new() };
        }
        Claim::Unsupported(why) => return Preview::Unsupported(printable(&why)),
        _ => return Preview::NotOurs("the provider does not serve it".into()),
    }
    let view = View { backends, services: &|| all.to_vec() };
    match guarded(load_balancers.open().plan(service, &view)).await {
        Ok(Plan { pending: Some(what), .. }) => Preview::NoAnswer(printable(&what)),
        Ok(plan) => {
            let changes = [rules::edit(service, &plan).describe(), plan.changes.clone()].concat();
            let changes = changes.iter().map(|change| printable(change)).collect();
            Preview::Planned { changes, warnings: plan_notices(&plan) }
        }
        Err(refusal @ Error::Refused(_)) => Preview::Refused(failure_notice(service, &refusal)),
        Err(error) => Preview::NoAnswer(printable(&error.to_string())),
    }
}
