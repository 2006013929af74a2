//! Nodes that are skipped, stuck or held, in the controller's own words.

use std::collections::HashMap;

use k8s_openapi::api::core::v1::Event;
use kube::{Client, core::params::ListParams};

use crate::{
    controllers::node::rules::{Binding, Hold, Policy, Skip, is_skipped, skipped_warning},
    diagnosis::{
        assessment::{Assessment, Outcome},
        objects,
        report::{Report, Severity::*},
    },
    kubernetes::{
        client::Collection,
        events::{Notice, Reason},
        nodes::{Node, Ready},
    },
};

/// A node younger than this may simply be joining.
const JOINING_SECONDS: f64 = 30.0;

pub fn from_plans(
    report: &mut Report,
    nodes: &[Node],
    assessment: &Assessment,
    outcomes: &[Outcome],
    has_leader: Option<bool>,
) {
    for Outcome { node, plan, .. } in outcomes {
        for notice in plan.notices.iter().filter(|notice| notice.reason.is_warning()) {
            if notice.reason == Reason::NodeSkipped && plan.skip == Some(Skip::AdoptionOff) {
                add_skipped(report, node);
            } else {
                add(report, node, notice, plan.hold);
            }
        }
        if plan.binding == Some(Binding::Initialize) {
            add_waiting(
                report,
                node,
                "it matches its instance, but no controller has initialized it",
                has_leader,
            );
        }
    }
    for node in nodes.iter().filter(|node| node.is_uninitialized() && node.age_seconds() > JOINING_SECONDS) {
        if let Some(why) = assessment.exclusion(node) {
            let fix = "run a controller for their cloud, or correct their kubelets' --provider-id and register them again";
            report
                .finding(Warning, "foreign-nodes", "These uninitialized nodes are not this controller's", fix)
                .about(&node.name, why);
        }
    }
}

/// Without the cloud, the running controller's Events say why.
pub async fn from_events(
    report: &mut Report,
    client: &Client,
    nodes: &[Node],
    policy: &Policy,
    has_leader: Option<bool>,
) {
    let warnings = ListParams::default().fields("involvedObject.kind=Node,type=Warning");
    let events = objects::list::<Event>(client, &Collection::of::<Event>(Some("default")), warnings).await;
    let messages: HashMap<_, _> =
        (report.or_skip("the nodes' Events", events).unwrap_or_default().into_iter())
            .filter_map(|event| Some(((event.involved_object.uid?, event.reason?), event.message?)))
            .collect();
    for node in nodes.iter().filter(|node| policy.selector.matches(&node.labels)) {
        let said = |reason| {
            messages.get(&(node.uid.clone(), format!("{reason:?}"))).map(|text| Notice::new(reason, text))
        };
        if is_skipped(node) {
            add_skipped(report, node);
        } else if node.is_uninitialized() {
            match said(Reason::InitializationFailed) {
                Some(notice) => add(report, node, &notice, None),
                None => add_waiting(report, node, "no controller has said why", has_leader),
            }
        }
        if node.ready != Ready::True {
            for notice in [Reason::DeletionHeld, Reason::DeletingNodeFailed].into_iter().filter_map(said) {
                add(report, node, &notice, None);
            }
        }
    }
}

fn add_skipped(report: &mut Report, node: &Node) {
    let cause = "These nodes are skipped: their kubelets registered without --cloud-provider=external";
    report.finding(Problem, "skipped-nodes", cause, skipped_warning(node).message).about(&node.name, "");
}

fn add(report: &mut Report, node: &Node, notice: &Notice, hold: Option<Hold>) {
    let is_intended = matches!(hold, Some(Hold::Exempt | Hold::Delay));
    let (severity, kind, cause) = match notice.reason {
        Reason::NodeSkipped => (Problem, "skipped-nodes", "These nodes cannot be adopted"),
        Reason::InitializationFailed => (Problem, "stuck-nodes", "These nodes cannot be initialized"),
        Reason::DeletionHeld if is_intended => {
            (Warning, "held-deletions", "These nodes are kept, as configured")
        }
        Reason::DeletionHeld | Reason::DeletingNodeFailed => {
            (Problem, "held-deletions", "The deletion of these nodes is held")
        }
        Reason::InstanceGone => {
            (Problem, "instance-gone", "These nodes are alive, but their instances are not found")
        }
        _ => (Warning, "stale-nodes", "The addresses or labels of these nodes differ from the cloud's"),
    };
    let fix = format!(
        "follow the step given with each node; for more, cloud-controller-manager explain {}",
        node.name
    );
    report.finding(severity, kind, cause, fix).about(&node.name, &notice.message);
}

fn add_waiting(report: &mut Report, node: &Node, detail: &str, has_leader: Option<bool>) {
    if has_leader == Some(false) || node.age_seconds() > JOINING_SECONDS {
        let fix = format!(
            "get a controller running; if one is, read its Events: kubectl describe node {}",
            node.name
        );
        report
            .finding(Problem, "waiting-nodes", "These nodes are waiting to be initialized", fix)
            .about(&node.name, detail);
    }
}
