//! Whether the controller may do what it must.

use std::collections::{BTreeMap, BTreeSet};

use kube::Client;
use serde_json::{Value, json};

use super::workload::Workload;
use crate::{
    cli::Options,
    diagnosis::report::{Report, Severity::Problem},
    kubernetes::permissions::{self, Permission},
    manager,
    text::list,
};

pub async fn check(report: &mut Report, client: &Client, options: &Options, workloads: Option<&[Workload]>) {
    let Some(workloads) = workloads else {
        return report.skip("RBAC", "the controller's service account is unknown");
    };
    let needed = manager::needed_permissions(options);
    let account = |w: &'_ Workload| {
        (w.namespace.clone(), w.pod.service_account_name.clone().unwrap_or("default".into()))
    };
    // With nothing installed, the controller runs outside the cluster, presumably as we do.
    let accounts: Vec<_> =
        if workloads.is_empty() { vec![None] } else { workloads.iter().map(|w| Some(account(w))).collect() };
    for account in &accounts {
        let account = account.as_ref().map(|(namespace, name)| (namespace.as_str(), name.as_str()));
        match permissions::missing(client, &needed, account).await {
            Ok(missing) if missing.is_empty() => {}
            Ok(missing) => {
                let (who, subject) = match account {
                    Some((namespace, name)) => (
                        format!("service account {namespace}/{name}"),
                        json!({"kind": "ServiceAccount", "namespace": namespace, "name": name}),
                    ),
                    None => ("this kubeconfig's user".into(), json!({"kind": "User", "name": "USER"})),
                };

                let cause = format!("RBAC does not allow {who} what the controller needs");
                report
                    .finding(Problem, "rbac", cause, grant(&missing, subject))
                    .about("missing", list(&missing));
            }
            Err(error) => report.skip("RBAC", error),
        }
    }
}

/// `auth reconcile` only adds, so the command can be run again for other verbs.
fn grant(missing: &[Permission], subject: Value) -> String {
    let mut verbs = BTreeMap::<_, BTreeSet<_>>::new();
    for Permission { group, resource, verb, .. } in missing {
        verbs.entry((group, resource)).or_default().insert(verb);
    }
    let rule =
        |((group, resource), verbs)| json!({"apiGroups": [group], "resources": [resource], "verbs": verbs});
    let (version, name) = ("rbac.authorization.k8s.io/v1", "cloud-controller-manager-missing");
    let rules: Vec<_> = verbs.into_iter().map(rule).collect();
    let role =
        json!({"apiVersion": version, "kind": "ClusterRole", "metadata": {"name": name}, "rules": rules});
    let binding = json!({"apiVersion": version, "kind": "ClusterRoleBinding", "metadata": {"name": name},
        "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": name}, "subjects": [subject]});
    format!("echo '{role}{binding}' | kubectl auth reconcile -f -")
}
