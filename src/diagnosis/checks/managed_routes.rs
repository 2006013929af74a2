//! The routes that this controller manages. The other checks report its Warnings, and this adds to them.

use ccm_provider::Provider;

use super::installation::{InstalledControllers, lease_name};
use crate::{
    cli::Options,
    cloud::SettingsCheck,
    controllers::route::preview,
    diagnosis::{
        report::{Report, Severity::*},
        warnings::Warnings,
    },
    kubernetes::{
        events::{Notice, Reason},
        nodes::Node,
    },
};

/// Checks the routes. `provider` fails with the reason why the cloud is not asked.
pub async fn check(
    report: &mut Report,
    options: &Options,
    installed: Option<&InstalledControllers>,
    nodes: &[Node],
    warnings: &Warnings,
    provider: Result<&dyn Provider, &str>,
    settings: &SettingsCheck,
) {
    let mut ours = installed.iter().flat_map(|installed| &installed.ours);
    if !options.manages_routes() && !ours.any(|workload| workload.controllers().manages_routes) {
        return;
    }
    for other in installed.iter().flat_map(|installed| &installed.others).filter(|other| other.is_scaled_up) {
        if other.makes_routes() && other.lease() != lease_name(options) {
            let fix = "take --manage-routes off it, or if it is the Go controller, give it --configure-cloud-routes=false";
            report
                .finding(
                    Problem,
                    "second-route-controller",
                    "Another controller writes to the same routes",
                    fix,
                )
                .about(format!("{} in {}", other.name, other.namespace), "");
        }
    }
    if !nodes.is_empty() && nodes.iter().all(|node| node.pod_cidrs.is_empty()) {
        let fix = "give kube-controller-manager --allocate-node-cidrs=true and --cluster-cidr";
        report
            .finding(Problem, "no-pod-cidrs", "No node has a podCIDR, so none gets a route", fix)
            .about("kube-controller-manager", "");
    }

    let Some(scope) = options.route_scope() else {
        return report.skip("each route", "this takes the cloud flags, --manage-routes and --cluster-cidr");
    };
    let Some(provider) = report.or_skip("each route", provider) else { return };
    let mut found = Vec::new();
    match preview(provider, nodes, &scope).await {
        Err(cause) if !settings.has_passed() => report.skip("each route", cause),
        Err(cause) => found.push(Notice::new(Reason::FailedToSyncRoutes, cause)),
        Ok(preview) => {
            found.extend(preview.foreign.iter().map(|route| Notice::new(Reason::ForeignRoutesKept, route)));
            let mut drift: Vec<_> =
                preview.removals.into_iter().map(|change| ("a stale route", change)).collect();
            for (name, planned) in &preview.nodes {
                let Some(node) = nodes.iter().find(|node| node.name == *name) else { continue };
                let has_event =
                    warnings.on_node(node).iter().any(|said| said.reason == Reason::FailedToCreateRoute);
                match planned.warnings.first() {
                    _ if has_event => {}
                    Some(warning) => super::nodes::add(report, node, warning),
                    None => drift
                        .extend(planned.changes.iter().map(|change| (node.name.as_str(), change.clone()))),
                }
            }
            for (subject, change) in drift {
                let fix = "a running controller does this at its next refresh; if it does not, see its log";
                report
                    .finding(Warning, "route-drift", "The routes are not as the nodes need them", fix)
                    .about(subject, change);
            }
        }
    }
    found.retain(|notice| warnings.on_lease.iter().all(|said| said.reason != notice.reason));
    super::lease::report_warnings(report, &found);
}
