//! The NetworkUnavailable condition. While it is true, Kubernetes schedules no pod to the node.

use jiff::Timestamp;
use k8s_openapi::{api::core::v1, apimachinery::pkg::apis::meta::v1::Time};
use serde_json::json;

use crate::kubernetes::{
    client::{Call, Collection},
    nodes::{Network, Node},
};

/// Whether the Node has the status and the reason already.
pub fn says(node: &Node, has_problem: bool) -> bool {
    node.network == Network { is_unavailable: Some(has_problem), is_about_routes: true }
}

pub fn describe(has_problem: bool) -> String {
    format!("set NetworkUnavailable to {}", if has_problem { "True" } else { "False" })
}

/// The call that sets the condition. The reasons and the start of each message are the Go controller's, which
/// alerts may match.
pub fn patch(node: &Node, problem: Option<&str>) -> Call {
    let (status, reason, message) = match problem {
        None => ("False", "RouteCreated", "RouteController created a route".into()),
        Some(problem) => {
            ("True", "NoRouteCreated", format!("RouteController failed to create a route: {problem}"))
        }
    };
    let now = Time(Timestamp::now());
    let is_transition = node.network.is_unavailable != Some(problem.is_some());
    let condition = v1::NodeCondition {
        type_: "NetworkUnavailable".into(),
        status: status.into(),
        reason: Some(reason.into()),
        message: Some(message),
        last_transition_time: if is_transition { Some(now.clone()) } else { None },
        last_heartbeat_time: Some(now),
    };
    // The UID keeps the patch off a later Node of the same name.
    let patch = json!({"metadata": {"uid": node.uid}, "status": {"conditions": [condition]}});
    Collection::of::<v1::Node>(None).merge_into_status(&node.name, &patch)
}
