//! Whether the controller may do what it must.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::api::authentication::v1::SelfSubjectReview;
use kube::Client;
use serde_json::{Value, json};

use super::workload::Workload;
use crate::{
    cli::Options,
    diagnosis::{
        report::{Fix, Report, Severity::Problem},
        shell::{Shell, quote},
    },
    kubernetes::{
        client::{Collection, DEADLINE},
        permissions::{self, Permission},
    },
    manager,
    text::list,
};

const GROUP: &str = "rbac.authorization.k8s.io";

pub async fn check(report: &mut Report, client: &Client, options: &Options, workloads: Option<&[Workload]>) {
    let Some(workloads) = workloads else {
        return report.skip("RBAC", "the controller's service account is unknown");
    };
    let needed = manager::needed_permissions(options);
    for workload in workloads {
        let namespace = workload.namespace.as_str();
        let name = workload.pod.service_account_name.as_deref().unwrap_or("default");
        let mut needed = needed.clone();
        for permission in needed_for_opt_in_parts(workload) {
            if !needed.contains(&permission) {
                needed.push(permission);
            }
        }
        let missing = permissions::missing(client, &needed, Some((namespace, name))).await;
        if let Some(missing) = report.or_skip("RBAC", missing).filter(|missing| !missing.is_empty()) {
            let subject = json!({"kind": "ServiceAccount", "namespace": namespace, "name": name});
            let fix = Fix::run(grant(&report.shell, &missing, &format!("{namespace}-{name}"), &subject));
            add(report, &format!("service account {namespace}/{name}"), &missing, fix);
        }
    }

    // With nothing installed, the controller runs outside the cluster, presumably as we do.
    if !workloads.is_empty() {
        return;
    }
    let missing = permissions::missing(client, &needed, None).await;
    if let Some(missing) = report.or_skip("RBAC", missing).filter(|missing| !missing.is_empty()) {
        let fix = match own_name(client).await {
            Some(name) => {
                let role_name = name.replace(|c: char| !c.is_ascii_alphanumeric(), "-");
                let subject = json!({"apiGroup": GROUP, "kind": "User", "name": name});
                Fix::after("as an administrator", grant(&Shell::default(), &missing, &role_name, &subject))
            }
            None => "have an administrator grant these".into(),
        };
        add(report, "this kubeconfig's user", &missing, fix);
    }
}

/// The rights that a workload needs for load balancers and routes. Its own flags may switch on more than those
/// given to `doctor`.
fn needed_for_opt_in_parts(workload: &Workload) -> Vec<Permission> {
    let options = workload.options();
    if options.manages_load_balancers() || options.manages_routes() {
        return manager::needed_permissions(&options);
    }
    Vec::new()
}

fn add(report: &mut Report, who: &str, missing: &[Permission], fix: Fix) {
    let cause = format!("RBAC does not allow {who} what the controller needs");
    report.finding(Problem, "rbac", cause, fix).about("missing", list(missing));
}

async fn own_name(client: &Client) -> Option<String> {
    let call = Collection::of::<SelfSubjectReview>(None).create(&SelfSubjectReview::default());
    call.send::<SelfSubjectReview>(client, DEADLINE).await.ok()?.status?.user_info?.username
}

/// A command that grants exactly these rights, each in its own namespace and for its own object. `auth reconcile`
/// only adds, so it can be run again for other verbs.
fn grant(shell: &Shell, missing: &[Permission], grantee: &str, subject: &Value) -> String {
    let mut by_namespace = BTreeMap::<_, BTreeMap<_, BTreeSet<_>>>::new();
    for Permission { verb, group, resource, namespace, name } in missing {
        by_namespace.entry(namespace).or_default().entry((group, resource, name)).or_default().insert(verb);
    }
    let version = format!("{GROUP}/v1");
    let name = format!("ccm-rs-for-{grantee}");
    let mut objects = String::new();
    for (namespace, verbs) in by_namespace {
        let mut rules = Vec::new();
        for ((group, resource, name), verbs) in verbs {
            let names = name.as_slice();
            rules.push(json!({"apiGroups": [group], "resources": [resource], "resourceNames": names, "verbs": verbs}));
        }
        let (kind, metadata) = match namespace {
            Some(namespace) => ("Role", json!({"name": name, "namespace": namespace})),
            None => ("ClusterRole", json!({"name": name})),
        };
        let role = json!({"apiVersion": version, "kind": kind, "metadata": metadata, "rules": rules});
        let binding = json!({"apiVersion": version, "kind": format!("{kind}Binding"), "metadata": metadata,
            "roleRef": {"apiGroup": GROUP, "kind": kind, "name": name}, "subjects": [subject]});
        objects += &format!("{role}{binding}");
    }
    format!("echo {} | {}", quote(&objects), shell.kubectl("auth reconcile -f -"))
}
