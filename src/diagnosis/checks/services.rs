//! Whether LoadBalancer Services have a controller, and only one.

use jiff::Timestamp;
use k8s_openapi::api::{coordination::v1::Lease, core::v1::Service};
use kube::{Client, ResourceExt};

use super::installation::{Installed, lease_name};
use crate::{
    cli::Options,
    diagnosis::{
        objects,
        report::{Report, Severity::*},
    },
};

/// Set by a service controller as soon as it starts on a Service. Only that controller removes it.
const BEING_SERVED: &str = "service.kubernetes.io/load-balancer-cleanup";
const FIX: &str = "pass --manage-load-balancers, or run another controller for them, such as the Go one with --controllers=service \
                   --leader-elect-resource-name=cloud-controller-manager-go --secure-port=10268";
/// Longer than a cloud takes to delete a load balancer, and than this machine's clock is likely to be off.
const LONG_SECONDS: i64 = 300;

/// `is_ours_on` says whether this controller manages load balancers.
pub async fn check(
    report: &mut Report,
    client: &Client,
    options: &Options,
    installed: Option<&Installed>,
    is_ours_on: bool,
) {
    // On AWS the flag serves no Service, so the Go controller belongs beside it.
    let provider =
        options.cloud.provider.clone().or_else(|| installed?.ours.first()?.flag("--cloud-provider"));
    if is_ours_on && provider.as_deref() != Some("aws") {
        return check_for_a_second(report, client, options, installed).await;
    }
    let services = objects::all::<Service>(client, None).await;
    let services = report.or_skip("LoadBalancer Services", services).unwrap_or_default();
    let is_claimed =
        |service: &Service| service.finalizers().iter().any(|finalizer| finalizer == BEING_SERVED);
    let is_controller_gone = match installed.filter(|_| services.iter().any(is_claimed)) {
        Some(installed) => other_controllers(report, client, options, installed)
            .await
            .is_some_and(|others| others.is_empty()),
        None => false,
    };
    for service in &services {
        let name = format!("{}/{}", service.namespace().unwrap_or_default(), service.name_any());
        let deleted = service.metadata.deletion_timestamp.as_ref().map(|time| time.0);
        let ingress =
            service.status.as_ref().and_then(|status| status.load_balancer.as_ref()?.ingress.as_ref());
        let spec = service.spec.as_ref().filter(|spec| spec.type_.as_deref() == Some("LoadBalancer"));
        if is_claimed(service) && deleted.is_some_and(|time| is_controller_gone || is_long_ago(time)) {
            let cause = "The deletion of these LoadBalancer Services hangs, since no controller removes their finalizer";
            report.finding(Problem, "abandoned-load-balancers", cause, FIX).about(name, "");
        } else if is_claimed(service) && is_controller_gone {
            let cause =
                "The controller of these LoadBalancer Services is gone, so they no longer follow the nodes";
            report.finding(Problem, "abandoned-load-balancers", cause, FIX).about(name, "");
        } else if let Some(spec) = spec.filter(|_| !is_claimed(service) && ingress.is_none_or(Vec::is_empty))
        {
            let class =
                spec.load_balancer_class.as_ref().map(|class| format!("class {class}")).unwrap_or_default();
            report
                .finding(
                    Problem,
                    "unserved-load-balancers",
                    "Nothing serves these LoadBalancer Services",
                    FIX,
                )
                .about(name, class);
        }
    }
}

async fn check_for_a_second(
    report: &mut Report,
    client: &Client,
    options: &Options,
    installed: Option<&Installed>,
) {
    let Some(installed) = installed else { return };
    for other in other_controllers(report, client, options, installed).await.unwrap_or_default() {
        let fix = "remove it, or take service out of its --controllers";
        let finding = match &other {
            // Under our own Lease, it is a replica of ours or waits for one.
            Other::Workload { lease, .. } if lease == lease_name(options) => continue,
            Other::Workload { .. } => report.finding(
                Problem,
                "second-service-controller",
                "Another controller writes to the same load balancers",
                fix,
            ),
            Other::Lease(_) => report.finding(
                Warning,
                "second-service-controller",
                "Another controller may write to the same load balancers",
                fix,
            ),
        };
        let (Other::Workload { name, .. } | Other::Lease(name)) = other;
        finding.about(name, "");
    }
}

enum Other {
    Workload {
        name: String,
        lease: String,
    },
    /// One that runs outside the cluster, or inside k3s, shows only by its Lease.
    Lease(String),
}

/// The Go controllers that serve load balancers, or may. `None` if that cannot be told.
async fn other_controllers(
    report: &mut Report,
    client: &Client,
    options: &Options,
    installed: &Installed,
) -> Option<Vec<Other>> {
    let workloads =
        || installed.ours.iter().chain(&installed.others).filter(|workload| workload.is_scaled_up);
    let serving = workloads().filter(|workload| !workload.has_our_image() && workload.controllers().service);
    let others = Vec::from_iter(serving.map(|workload| Other::Workload {
        name: format!("{} in {}", workload.name, workload.namespace),
        lease: workload.lease(),
    }));
    if !others.is_empty() {
        return Some(others);
    }
    let leases = objects::all::<Lease>(client, Some("kube-system")).await;
    let is_unexplained = |lease: &Lease| {
        let (name, renewed) =
            (lease.name_any(), lease.spec.as_ref().and_then(|spec| spec.renew_time.as_ref()));
        name.contains("cloud-controller")
            && name != lease_name(options)
            && workloads().all(|workload| workload.lease() != name)
            && renewed.is_some_and(|time| !is_long_ago(time.0))
    };
    let leases =
        report.or_skip("the controller of LoadBalancer Services", leases)?.into_iter().filter(is_unexplained);
    Some(leases.map(|lease| Other::Lease(format!("the holder of the Lease {}", lease.name_any()))).collect())
}

fn is_long_ago(time: Timestamp) -> bool {
    Timestamp::now().duration_since(time).as_secs() > LONG_SECONDS
}
