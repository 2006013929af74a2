//! Whether LoadBalancer Services have a controller, and only one.

use jiff::Timestamp;
use k8s_openapi::api::{coordination::v1::Lease, core::v1::Service};
use kube::{Client, ResourceExt};

use super::installation::{InstalledControllers, lease_name};
use crate::{
    cli::Options,
    diagnosis::{
        objects::{self, has_finalizer, qualified_name},
        report::{Report, Severity::*},
        warnings::Warnings,
    },
    kubernetes::events::{Notice, Reason},
};

const FIX: &str = "pass --manage-load-balancers, or run another controller for them, such as the Go one with --controllers=service \
                   --leader-elect-resource-name=cloud-controller-manager-go --secure-port=10268";
/// A time that is longer than a cloud takes to delete a load balancer, and than this machine's clock is likely to
/// be off.
const LONG_SECONDS: i64 = 300;

/// What is known of this controller's flags.
#[derive(Clone, Copy, PartialEq)]
pub enum LoadBalancers {
    On,
    Off,
    Unknown,
}

impl LoadBalancers {
    pub fn of(options: &Options, installed: Option<&InstalledControllers>, has_leader: Option<bool>) -> Self {
        let ours = installed.map(|installed| installed.ours.as_slice()).unwrap_or_default();
        if options.manages_load_balancers()
            || ours.iter().any(|workload| workload.controllers().manages_load_balancers)
        {
            return Self::On;
        }
        let is_uninstalled = installed.is_some() && has_leader == Some(false);
        if options.cloud.provider.is_some() || !ours.is_empty() || is_uninstalled {
            Self::Off
        } else {
            Self::Unknown
        }
    }
}

pub async fn check(
    report: &mut Report,
    client: &Client,
    options: &Options,
    installed: Option<&InstalledControllers>,
    ours: LoadBalancers,
) {
    // On AWS the flag serves no Service, so the Go controller belongs beside it.
    let provider =
        options.cloud.provider.clone().or_else(|| installed?.ours.first()?.flag("--cloud-provider"));
    if ours == LoadBalancers::On && provider.as_deref() != Some("aws") {
        return check_for_a_second(report, client, options, installed).await;
    }
    let services = objects::all::<Service>(client, None).await;
    let mut services = report.or_skip("LoadBalancer Services", services).unwrap_or_default();
    services.retain(|service| has_finalizer(service) || is_waiting(service));
    if services.is_empty() {
        return;
    }
    // Without its Events, a Service that this controller refuses looks like one that nothing serves.
    let warnings = Warnings::on_services(client, options).await;
    let Some(warnings) = report.or_skip("LoadBalancer Services", warnings) else { return };
    let mut without_warnings = Vec::new();
    for service in services {
        let standing = warnings.on_uid(&service.uid().unwrap_or_default());
        for notice in standing {
            add(report, &qualified_name(&service), notice);
        }
        if standing.is_empty() {
            without_warnings.push(service);
        }
    }
    if ours == LoadBalancers::Unknown {
        let why =
            "the controller's flags are unknown; give them to doctor, or run it in the controller's pod";
        return report.skip("whether LoadBalancer Services have a controller", why);
    }

    let mut is_controller_gone = false;
    if let Some(installed) = installed
        && without_warnings.iter().any(has_finalizer)
    {
        let others = other_controllers(report, client, options, installed).await;
        is_controller_gone = others.is_some_and(|others| others.is_empty());
    }
    for service in &without_warnings {
        check_for_a_controller(report, service, is_controller_gone);
    }
}

fn check_for_a_controller(report: &mut Report, service: &Service, is_controller_gone: bool) {
    let name = qualified_name(service);
    let deleted = service.metadata.deletion_timestamp.as_ref().map(|time| time.0);
    if !has_finalizer(service) {
        let class = service.spec.as_ref().and_then(|spec| spec.load_balancer_class.as_ref());
        let class = class.map(|class| format!("class {class}")).unwrap_or_default();
        let cause = "Nothing serves these LoadBalancer Services";
        report.finding(Problem, "unserved-load-balancers", cause, FIX).about(name, class);
    } else if deleted.is_some_and(|time| is_controller_gone || is_long_ago(time)) {
        let cause =
            "The deletion of these LoadBalancer Services hangs, since no controller removes their finalizer";
        report.finding(Problem, "abandoned-load-balancers", cause, FIX).about(name, "");
    } else if is_controller_gone {
        let cause =
            "The controller of these LoadBalancer Services is gone, so they no longer follow the nodes";
        report.finding(Problem, "abandoned-load-balancers", cause, FIX).about(name, "");
    }
}

/// Whether a Service asks for an address, and has none.
fn is_waiting(service: &Service) -> bool {
    let ingress = service.status.as_ref().and_then(|status| status.load_balancer.as_ref()?.ingress.as_ref());
    let kind = service.spec.as_ref().and_then(|spec| spec.type_.as_deref());
    kind == Some("LoadBalancer") && ingress.is_none_or(Vec::is_empty)
}

/// Reports a Warning on the Service of this namespace and name.
pub fn add(report: &mut Report, service: &str, notice: &Notice) {
    let (severity, kind, cause) = match notice.reason {
        Reason::LoadBalancerDown => {
            (Problem, "load-balancer-down", "The load balancers of these Services are down")
        }
        Reason::LoadBalancerDegraded => {
            (Problem, "load-balancer-degraded", "The load balancers of these Services work only in part")
        }
        Reason::LoadBalancerRefused => {
            (Problem, "load-balancer-refused", "These Services ask for what cannot be done")
        }
        Reason::UnAvailableLoadBalancer => {
            (Problem, "load-balancer-unavailable", "These Services have nowhere to send traffic")
        }
        Reason::LoadBalancerDiffers => {
            (Warning, "load-balancer-differs", "These load balancers work, but not quite as asked")
        }
        _ => (Problem, "load-balancer-failing", "These load balancers cannot be kept up to date"),
    };
    let explain = report.shell.explain(&format!("service/{service}"));
    let fix = format!("follow the step given with each Service; `{explain}` shows more");
    report.finding(severity, kind, cause, fix).about(service, &notice.message);
}

async fn check_for_a_second(
    report: &mut Report,
    client: &Client,
    options: &Options,
    installed: Option<&InstalledControllers>,
) {
    let Some(installed) = installed else { return };
    for other in other_controllers(report, client, options, installed).await.unwrap_or_default() {
        let fix = "take --manage-load-balancers off it, or if it is the Go controller, take service out of its --controllers";
        let finding = match &other {
            // Under our own Lease, it is a replica of ours or waits for one.
            OtherController::Workload { lease, .. } if lease == lease_name(options) => continue,
            OtherController::Workload { .. } => report.finding(
                Problem,
                "second-service-controller",
                "Another controller writes to the same load balancers",
                fix,
            ),
            OtherController::Lease(_) => report.finding(
                Warning,
                "second-service-controller",
                "Another controller may write to the same load balancers",
                fix,
            ),
        };
        let (OtherController::Workload { name, .. } | OtherController::Lease(name)) = other;
        finding.about(name, "");
    }
}

enum OtherController {
    Workload {
        name: String,
        lease: String,
    },
    /// A controller that runs outside the cluster, or inside k3s, and so shows only by its Lease.
    Lease(String),
}

/// The other controllers that serve load balancers, or may. `None` if that cannot be told.
async fn other_controllers(
    report: &mut Report,
    client: &Client,
    options: &Options,
    installed: &InstalledControllers,
) -> Option<Vec<OtherController>> {
    let workloads =
        || installed.ours.iter().chain(&installed.others).filter(|workload| workload.is_scaled_up);
    let serving = workloads().filter(|workload| {
        let is_this_one =
            workload.lease() == lease_name(options) && workload.controllers().manages_load_balancers;
        workload.serves_load_balancers() && !is_this_one
    });
    let others: Vec<_> = serving
        .map(|workload| OtherController::Workload {
            name: format!("{} in {}", workload.name, workload.namespace),
            lease: workload.lease(),
        })
        .collect();
    if !others.is_empty() {
        return Some(others);
    }
    let leases = objects::all::<Lease>(client, Some("kube-system")).await;
    let is_unexplained = |lease: &Lease| {
        let name = lease.name_any();
        let renewed = lease.spec.as_ref().and_then(|spec| spec.renew_time.as_ref());
        name.contains("cloud-controller")
            && name != lease_name(options)
            && workloads().all(|workload| workload.lease() != name)
            && renewed.is_some_and(|time| !is_long_ago(time.0))
    };
    let leases =
        report.or_skip("the controller of LoadBalancer Services", leases)?.into_iter().filter(is_unexplained);
    Some(
        leases
            .map(|lease| OtherController::Lease(format!("the holder of the Lease {}", lease.name_any())))
            .collect(),
    )
}

fn is_long_ago(time: Timestamp) -> bool {
    Timestamp::now().duration_since(time).as_secs() > LONG_SECONDS
}
