//! The RBAC verbs that a command line needs.

use crate::{
    cli::Options,
    kubernetes::{nodes::LEASE_NAMESPACE, permissions::Permission},
};

const COORDINATION: &str = "coordination.k8s.io";

pub fn needed_permissions(options: &Options) -> Vec<Permission> {
    let mut needed = Vec::new();
    let mut need = |verbs: &[&'static str], group, resource, namespace: Option<&str>, name: Option<&str>| {
        let namespace = namespace.map(str::to_owned);
        let name = name.map(str::to_owned);
        let with =
            |&verb| Permission { verb, group, resource, namespace: namespace.clone(), name: name.clone() };
        needed.extend(verbs.iter().map(with));
    };
    need(&["get", "list", "watch"], "", "nodes", None, None);
    need(&["get"], COORDINATION, "leases", Some(LEASE_NAMESPACE), None);
    if !options.dry_run {
        need(&["patch"], "", "nodes", None, None);
        need(&["create", "patch"], "", "events", Some("default"), None);
        if options.policy.initialize || options.manages_routes() {
            need(&["patch"], "", "nodes/status", None, None);
        }
        if options.policy.lifecycle {
            need(&["delete"], "", "nodes", None, None);
        }
    }
    if options.manages_load_balancers() {
        need(&["list", "watch"], "", "services", None, None);
        if !options.dry_run {
            need(&["patch"], "", "services", None, None);
            need(&["patch"], "", "services/status", None, None);
            need(&["create", "patch"], "", "events", None, None);
        }
    }
    if let Some(election) = &options.election {
        need(&["create"], COORDINATION, "leases", Some(&election.namespace), None);
        need(&["get", "update"], COORDINATION, "leases", Some(&election.namespace), Some(&election.name));
    }
    needed
}
