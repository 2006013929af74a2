//! What the controller would do for a Service, from the same plans, for `plan`, `explain` and `doctor`.

use std::sync::Arc;

use ccm_provider::load_balancer::{Claim, Error, Service};

use super::{Backends, ServiceObject, backends::View, notices, rules};
use crate::{
    cloud::{GuardedLoadBalancers, GuardedSession},
    controllers::preview::{PlanStatus, Preview},
    text::printable,
};

#[derive(Debug)]
pub enum ServicePreview {
    /// There is a plan. Its changes to the Service come before those to the cloud.
    Planned(Preview),
    /// The cloud is still making a change.
    Pending(String),
    /// Some part cannot be read, or has failed in the cloud.
    Failed(String),
    /// Another controller serves the Service, and nothing is left to do.
    NotOurs(String),
    /// The Service needs a controller that this one does not replace.
    Unsupported(String),
}

/// Previews one Service, and returns the session that made the plan, if there was one.
pub async fn preview(
    load_balancers: &GuardedLoadBalancers,
    object: &ServiceObject,
    backends: &Backends,
    all: &[Arc<Service>],
) -> (ServicePreview, Option<GuardedSession>) {
    let opened = match load_balancers.claim(&object.service) {
        Ok(Claim::Ours) => load_balancers.open(),
        Ok(claim) => return (of_anothers(&object.service, claim), None),
        Err(error) => Err(error),
    };
    match opened {
        Ok(mut session) => {
            let view = View { backends, services: &|| all.to_vec() };
            (of_ours(&mut session, object, &view).await, Some(session))
        }
        Err(error) => (ServicePreview::Failed(printable(&error.to_string())), None),
    }
}

fn of_anothers(service: &Service, claim: Claim) -> ServicePreview {
    match claim {
        Claim::ServedBy(other) => {
            let changes = rules::release(service).describe();
            if changes.is_empty() {
                return ServicePreview::NotOurs(format!("{other} serves it"));
            }
            ServicePreview::Planned(Preview::new(&changes, Vec::new(), None))
        }
        Claim::Unsupported(why) => ServicePreview::Unsupported(printable(&why)),
        _ => ServicePreview::NotOurs("the provider does not serve it".into()),
    }
}

async fn of_ours(session: &mut GuardedSession, object: &ServiceObject, view: &View<'_>) -> ServicePreview {
    let service = &object.service;
    let plan = match session.plan(service, view).await {
        Ok(plan) => plan,
        Err(Error::Refused(why)) => {
            let refusal = notices::refusal(service, &why);
            return ServicePreview::Planned(Preview::new(&[], vec![refusal], Some(PlanStatus::Refused)));
        }
        Err(error) => return ServicePreview::Failed(printable(&error.to_string())),
    };
    if let Some(what) = &plan.pending {
        return ServicePreview::Pending(printable(what));
    }
    if !plan.failures.is_empty() {
        return ServicePreview::Failed(printable(&plan.failures.join("; ")));
    }
    let mut warnings = notices::of_plan(&plan);
    warnings.extend(notices::of_health(&plan.health));
    let shortfall = if plan.refusals.is_empty() { None } else { Some(PlanStatus::Refused) };
    ServicePreview::Planned(Preview::new(&rules::describe(object, &plan), warnings, shortfall))
}
