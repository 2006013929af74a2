//! The Warnings on a Service, in words.

use ccm_provider::load_balancer::{Health, Plan, Service};

use crate::kubernetes::events::{Notice, Reason};

/// The Warnings that a plan calls for, other than for its failures and its health.
pub fn of_plan<W>(plan: &Plan<W>) -> Vec<Notice> {
    let mut notices = Vec::new();
    if !plan.refusals.is_empty() {
        notices.push(Notice::new(Reason::LoadBalancerRefused, plan.refusals.join("; ")));
    }
    if let Some(why) = &plan.unavailable {
        notices.push(Notice::new(Reason::UnAvailableLoadBalancer, why));
    }
    if !plan.warnings.is_empty() {
        notices.push(Notice::new(Reason::LoadBalancerDiffers, plan.warnings.join("; ")));
    }
    notices
}

pub fn of_health(health: &Health) -> Option<Notice> {
    match health {
        Health::Down(why) => Some(Notice::new(Reason::LoadBalancerDown, why)),
        Health::Degraded(why) => Some(Notice::new(Reason::LoadBalancerDegraded, why)),
        _ => None,
    }
}

/// The Warning for a Service that gets no plan at all.
pub fn refusal(service: &Service, why: &str) -> Notice {
    if service.is_wanted {
        Notice::new(Reason::LoadBalancerRefused, format!("Nothing is changed, since {why}"))
    } else {
        failure(service, why)
    }
}

pub fn failure(service: &Service, cause: &str) -> Notice {
    if service.is_wanted {
        Notice::new(Reason::SyncLoadBalancerFailed, format!("The load balancer is not up to date: {cause}"))
    } else {
        Notice::new(
            Reason::DeleteLoadBalancerFailed,
            format!("The load balancer cannot be deleted yet: {cause}"),
        )
    }
}
