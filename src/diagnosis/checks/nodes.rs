//! Nodes that are skipped, stuck or held, in the controller's own words.

use crate::{
    controllers::node::rules::{Hold, Policy, Skip, is_skipped},
    diagnosis::{
        assessment::{Assessment, Outcome},
        report::{Fix, Report, Severity::*},
        warnings::Warnings,
    },
    kubernetes::{
        events::{Notice, Reason},
        nodes::{Node, keys},
    },
};

/// A node younger than this may simply be joining.
const JOINING_SECONDS: f64 = 30.0;

/// What the Nodes and the running controller's Warnings show.
pub fn from_events(
    report: &mut Report,
    nodes: &[Node],
    warnings: &Warnings,
    policy: &Policy,
    has_leader: Option<bool>,
) {
    for node in nodes.iter().filter(|node| policy.selector.matches(&node.labels)) {
        let standing = warnings.on_node(node);
        for notice in &standing {
            add(report, node, notice);
        }
        if is_plainly_skipped(node) && standing.iter().all(|notice| notice.reason != Reason::NodeSkipped) {
            add_skipped(report, node);
        }
        if node.is_uninitialized() && standing.is_empty() {
            add_waiting(report, node, has_leader);
        }
    }
}

/// Adds what the controller has not said, or not yet.
pub fn from_plans(
    report: &mut Report,
    nodes: &[Node],
    warnings: &Warnings,
    assessment: &Assessment,
    outcomes: &[Outcome],
    is_another_account: bool,
) {
    for Outcome { node, plan, .. } in outcomes {
        let standing = warnings.on_node(node);
        let is_new = |notice: &&Notice| match notice.reason {
            Reason::NodeSkipped if is_plainly_skipped(node) && !is_unadoptable(notice) => false,
            Reason::InstanceGone if is_another_account => false,
            reason => reason.is_warning() && standing.iter().all(|said| said.reason != reason),
        };
        for notice in plan.notices.iter().filter(is_new) {
            add(report, node, notice);
        }
    }
    for node in nodes.iter().filter(|node| node.is_uninitialized() && node.age_seconds() > JOINING_SECONDS) {
        if let Some(why) = assessment.exclusion(node) {
            add_foreign(report, node, why);
        }
    }
}

/// Whether a node is skipped whatever the cloud says. One that lacks only labels may have a provider that gives
/// none.
fn is_plainly_skipped(node: &Node) -> bool {
    is_skipped(node) && node.provider_id.is_none()
}

fn is_unadoptable(notice: &Notice) -> bool {
    notice.has_cause(Skip::NoMatch.name())
}

fn add_skipped(report: &mut Report, node: &Node) {
    let cause = "These nodes are skipped: their kubelets registered without --cloud-provider=external";
    let advice = "give the controller --adopt-nodes. Or add that flag to each kubelet and restart it, and then, \
                  since a kubelet sets the taint only when it registers, set it by hand";
    let taint = format!("taint node {} {}=true:NoSchedule", node.name, keys::UNINITIALIZED_TAINT);
    let fix = Fix::after(advice, report.shell.kubectl(&taint));
    report.finding(Problem, "skipped-nodes", cause, fix).about(&node.name, "");
}

pub fn add(report: &mut Report, node: &Node, notice: &Notice) {
    let is_intended = notice.has_cause(Hold::Exempt.name()) || notice.has_cause(Hold::Delay.name());
    let (severity, kind, cause) = match notice.reason {
        Reason::NodeSkipped if !is_unadoptable(notice) => return add_skipped(report, node),
        Reason::NodeSkipped => (Problem, "skipped-nodes", "These nodes cannot be adopted"),
        Reason::InitializationFailed => (Problem, "stuck-nodes", "These nodes cannot be initialized"),
        Reason::DeletionHeld if is_intended => {
            (Warning, "held-deletions", "These nodes are kept, as configured")
        }
        Reason::DeletionHeld | Reason::DeletingNodeFailed => {
            (Problem, "held-deletions", "The deletion of these nodes is held")
        }
        Reason::InstanceGone => {
            (Problem, "instance-gone", "These nodes are alive, but their instances are terminated or absent")
        }
        Reason::FailedToCreateRoute => {
            (Problem, "unrouted-nodes", "The pods of these nodes have no working route")
        }
        Reason::NodeUpdateFailed => (Problem, "stale-nodes", "These nodes cannot be brought up to date"),
        _ => (Warning, "stale-nodes", "The addresses or labels of these nodes differ from the cloud's"),
    };
    let step = if is_intended { "none is needed" } else { "follow the step given with each node" };
    let fix = format!("{step}; `{}` shows more", report.shell.explain(&node.name));
    report.finding(severity, kind, cause, fix).about(&node.name, &notice.message);
}

fn add_waiting(report: &mut Report, node: &Node, has_leader: Option<bool>) {
    if has_leader == Some(false) || node.age_seconds() > JOINING_SECONDS {
        let fix =
            format!("get a controller running; if one is, `{}` shows more", report.shell.explain(&node.name));
        report
            .finding(Problem, "waiting-nodes", "These nodes are waiting to be initialized", fix)
            .about(&node.name, "no controller has said why");
    }
}

fn add_foreign(report: &mut Report, node: &Node, why: &str) {
    let fix =
        "run a controller for their cloud, or correct their kubelets' --provider-id and register them again";
    report
        .finding(Warning, "foreign-nodes", "These uninitialized nodes are not this controller's", fix)
        .about(&node.name, why);
}
