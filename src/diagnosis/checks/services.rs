//! LoadBalancer Services, which this controller does not serve.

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
const FIX: &str = "run a load balancer controller, such as the Go controller with --controllers=service \
                   --leader-elect-resource-name=cloud-controller-manager-go --secure-port=10268";
/// Longer than a cloud takes to delete a load balancer, and than this machine's clock is likely to be off.
const LONG_SECONDS: i64 = 300;

pub async fn check(report: &mut Report, client: &Client, options: &Options, installed: Option<&Installed>) {
    let services = objects::all::<Service>(client, None).await;
    let services = report.or_skip("LoadBalancer Services", services).unwrap_or_default();
    let is_claimed =
        |service: &Service| service.finalizers().iter().any(|finalizer| finalizer == BEING_SERVED);
    let is_controller_gone = match installed.filter(|_| services.iter().any(is_claimed)) {
        Some(installed) => !has_service_controller(report, client, options, installed).await,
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

/// One that runs outside the cluster, or inside k3s, shows only by its Lease.
async fn has_service_controller(
    report: &mut Report,
    client: &Client,
    options: &Options,
    installed: &Installed,
) -> bool {
    let mut workloads = installed.ours.iter().chain(&installed.others);
    if workloads
        .any(|workload| workload.is_scaled_up && !workload.has_our_image() && workload.controllers().service)
    {
        return true;
    }
    let leases = objects::all::<Lease>(client, Some("kube-system")).await;
    let Some(leases) = report.or_skip("the controller of LoadBalancer Services", leases) else { return true };
    leases.iter().any(|lease| {
        let (name, renewed) =
            (lease.name_any(), lease.spec.as_ref().and_then(|spec| spec.renew_time.as_ref()));
        name.contains("cloud-controller")
            && name != lease_name(options)
            && renewed.is_some_and(|time| !is_long_ago(time.0))
    })
}

fn is_long_ago(time: Timestamp) -> bool {
    Timestamp::now().duration_since(time).as_secs() > LONG_SECONDS
}
