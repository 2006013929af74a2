//! The RBAC verbs that the controller needs, and which of them are missing.

use std::time::Duration;

use http::Method;
use kube::Client;
use serde_json::{Value, json};

use super::client::{ApiError, Call, DEADLINE};
use crate::{cli::Options, kubernetes::nodes::LEASE_NAMESPACE, logging::ThrottledLog, text::list};

const COORDINATION: &str = "coordination.k8s.io";

#[derive(Clone, Debug)]
pub struct Permission {
    pub verb: &'static str,
    pub group: &'static str,
    /// With its subresource after a slash.
    pub resource: &'static str,
    namespace: Option<String>,
    name: Option<String>,
}

impl std::fmt::Display for Permission {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} {}", self.verb, self.resource)?;
        self.namespace.iter().try_for_each(|namespace| write!(f, " in {namespace}"))
    }
}

pub fn needed(options: &Options) -> Vec<Permission> {
    let mut needed = Vec::new();
    let mut need = |verbs: &[&'static str], group, resource, namespace: Option<&str>, name: Option<&str>| {
        let (namespace, name) = (namespace.map(str::to_owned), name.map(str::to_owned));
        let with =
            |&verb| Permission { verb, group, resource, namespace: namespace.clone(), name: name.clone() };
        needed.extend(verbs.iter().map(with));
    };
    need(&["get", "list", "watch"], "", "nodes", None, None);
    need(&["get"], COORDINATION, "leases", Some(LEASE_NAMESPACE), None);
    if !options.dry_run {
        need(&["patch"], "", "nodes", None, None);
        need(&["create", "patch"], "", "events", Some("default"), None);
        if options.policy.initialize {
            need(&["patch"], "", "nodes/status", None, None);
        }
        if options.policy.lifecycle {
            need(&["delete"], "", "nodes", None, None);
        }
    }
    if let Some(election) = &options.election {
        need(&["create"], COORDINATION, "leases", Some(&election.namespace), None);
        need(&["get", "update"], COORDINATION, "leases", Some(&election.namespace), Some(&election.name));
    }
    needed
}

/// Those that a service account, given as namespace and name, lacks; or else that the caller lacks.
pub async fn missing(
    client: &Client,
    needed: &[Permission],
    account: Option<(&str, &str)>,
) -> Result<Vec<Permission>, ApiError> {
    let mut missing = Vec::new();
    for permission in needed {
        let Permission { verb, group, resource, namespace, name } = permission;
        let (resource, subresource) = resource.split_once('/').unwrap_or((resource, ""));
        let attributes = json!({"verb": verb, "group": group, "resource": resource, "subresource": subresource,
            "namespace": namespace, "name": name});
        let (kind, spec) = match account {
            None => ("selfsubjectaccessreviews", json!({"resourceAttributes": attributes})),
            Some((namespace, name)) => {
                let user = format!("system:serviceaccount:{namespace}:{name}");
                let groups = [
                    "system:authenticated",
                    "system:serviceaccounts",
                    &format!("system:serviceaccounts:{namespace}"),
                ];
                (
                    "subjectaccessreviews",
                    json!({"resourceAttributes": attributes, "user": user, "groups": groups}),
                )
            }
        };
        if !is_allowed(client, kind, spec).await? {
            missing.push(permission.clone());
        }
    }
    Ok(missing)
}

pub async fn is_allowed(client: &Client, kind: &str, spec: Value) -> Result<bool, ApiError> {
    let call =
        Call::write(Method::POST, format!("/apis/authorization.k8s.io/v1/{kind}"), &json!({"spec": spec}));
    let review: Value = call.send(client, DEADLINE).await?;
    Ok(review.pointer("/status/allowed") == Some(&Value::Bool(true)))
}

/// Names the missing verbs until there are none. RBAC often arrives after the pod.
pub async fn report_missing(client: Client, needed: Vec<Permission>) {
    let mut failure_log = ThrottledLog::default();
    loop {
        match missing(&client, &needed, None).await {
            Ok(missing) if missing.is_empty() => {
                return failure_log.end("RBAC now grants everything that is needed");
            }
            Ok(missing) => failure_log.report("RBAC does not allow", &list(missing)),
            // The node watch reports an API server that is down.
            Err(_) => {}
        }
        tokio::time::sleep(Duration::from_secs(10)).await;
    }
}
