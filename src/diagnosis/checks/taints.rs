//! Taints that a controller set, and that none is there to lift.

use crate::{
    diagnosis::report::{Fix, Report, Severity::Problem},
    kubernetes::nodes::{Node, Ready, Taint},
};

/// Without a controller every such taint stays for ever. With one, a Ready node should have lost it:
/// the Go controllers do not lift `out-of-service`.
pub fn check(report: &mut Report, nodes: &[Node], is_uninstalled: bool, has_leader: Option<bool>) {
    let is_left_over = |node: &Node, taint: &Taint| {
        let is_ready = node.ready == Ready::True;
        if taint.is_our_out_of_service() {
            is_uninstalled || is_ready
        } else {
            taint.is_shutdown() && (is_uninstalled || (is_ready && has_leader == Some(false)))
        }
    };
    let mut left_over = Vec::new();
    for node in nodes {
        left_over
            .extend(node.taints.iter().filter(|taint| is_left_over(node, taint)).map(|taint| (node, taint)));
    }
    let removals = left_over.iter().map(|(node, Taint { key, effect, .. })| {
        report.shell.kubectl(&format!("taint node {} {key}:{effect}-", node.name))
    });
    let fix = Fix::after("remove them once the machines run", Vec::from_iter(removals).join(" && "));
    for (node, taint) in left_over {
        let cause = "These nodes have taints from a shutdown that no controller will lift";
        report.finding(Problem, "leftover-taints", cause, fix.clone()).about(&node.name, &taint.key);
    }
}
