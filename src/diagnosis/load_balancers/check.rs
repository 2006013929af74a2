//! The findings of `doctor` about the load balancers that this controller manages.

use ccm_provider::{
    Provider,
    load_balancer::{Inventory, Service},
};
use kube::Client;

use super::ServiceList;
use crate::{
    cli::Options,
    cloud::{GuardedLoadBalancers, SettingsCheck},
    controllers::{preview::Preview, service::ServicePreview},
    diagnosis::{
        checks::{installation::InstalledControllers, services::add},
        report::{Report, Severity::*},
        warnings::Warnings,
    },
    kubernetes::{
        events::{Notice, Reason},
        nodes::Node,
    },
};

const IN_THE_CLOUD: &str = "each load balancer, and orphans";

/// Checks the load balancers. `provider` fails with the reason why the cloud is not asked.
pub async fn check(
    report: &mut Report,
    client: &Client,
    options: &Options,
    installed: Option<&InstalledControllers>,
    nodes: &[Node],
    provider: Result<&dyn Provider, &str>,
    settings: &SettingsCheck,
) {
    let Some(mut service_list) = report.or_skip("load balancers", ServiceList::read(client, nodes).await)
    else {
        return;
    };
    let standing = Warnings::on_services(client, options).await;
    let standing = report.or_skip("the Warnings on Services", standing).unwrap_or_default();
    let cloud = reach_cloud(report, options, installed, provider, settings);
    if let Some(cloud) = cloud
        && let Some(inventory) = take_inventory(report, &mut service_list, &cloud, settings).await
    {
        for (service, preview) in service_list.previews(&cloud).await {
            add_service(report, service, preview, standing.on_uid(&service.uid));
        }
        return add_inventory(report, inventory);
    }
    for service in service_list.objects().map(|object| &object.service) {
        for notice in standing.on_uid(&service.uid) {
            add(report, &service.to_string(), notice);
        }
    }
}

/// The provider's load balancers, if they can be asked. Otherwise the report says why.
fn reach_cloud(
    report: &mut Report,
    options: &Options,
    installed: Option<&InstalledControllers>,
    provider: Result<&dyn Provider, &str>,
    settings: &SettingsCheck,
) -> Option<GuardedLoadBalancers> {
    let Some(cluster_name) = &options.cloud.load_balancer_cluster else {
        report.skip(IN_THE_CLOUD, "this takes the cloud flags and --manage-load-balancers");
        return None;
    };
    let provider = report.or_skip(IN_THE_CLOUD, provider)?;
    if let Some(installed_name) = other_cluster_name(installed, cluster_name) {
        let cause = "doctor has another --cluster-name than the controller, and so has not asked about load balancers";
        let fix = format!("run doctor with --cluster-name={installed_name}");
        report.finding(Problem, "cluster-name", cause, fix).about("given", cluster_name);
        return None;
    }
    if settings.failure.is_some() {
        report.skip(IN_THE_CLOUD, "the cloud does not answer");
        return None;
    }
    let cloud = GuardedLoadBalancers::of(provider);
    if cloud.is_none() {
        let cause = "--manage-load-balancers does nothing, since the provider or its config offers none";
        report
            .finding(Problem, "load-balancers-off", cause, "check `enabled` in [LoadBalancer]")
            .about("the cloud config", "");
    }
    cloud
}

async fn take_inventory(
    report: &mut Report,
    service_list: &mut ServiceList,
    cloud: &GuardedLoadBalancers,
    settings: &SettingsCheck,
) -> Option<Inventory> {
    let error = match service_list.take_inventory(cloud).await {
        Ok(inventory) => return Some(inventory),
        Err(error) => error,
    };
    if settings.has_passed() {
        let fix = "check the way to the cloud's API and the user's rights, and then ask its administrator";
        report.finding(Problem, "cloud-outage", "The load balancers cannot be listed", fix).about(error, "");
    }
    report.skip(IN_THE_CLOUD, "they cannot be listed");
    None
}

/// The name that the controller has, if that is not the given one. A name from its pod's environment is not known.
fn other_cluster_name(installed: Option<&InstalledControllers>, given: &str) -> Option<String> {
    let mut names =
        installed?.ours.iter().filter_map(|workload| workload.options().cloud.load_balancer_cluster);
    names.find(|name| name != given && !name.contains('$'))
}

/// Adds the controller's Warnings, and what it has not said yet. On health, what has just been read counts instead.
fn add_service(report: &mut Report, service: &Service, preview: ServicePreview, standing: &[Notice]) {
    let mut standing = standing.to_vec();
    if matches!(preview, ServicePreview::Planned(_)) {
        standing.retain(|notice| {
            !matches!(notice.reason, Reason::LoadBalancerDown | Reason::LoadBalancerDegraded)
        });
    }
    for notice in &standing {
        add(report, &service.to_string(), notice);
    }
    let add_if_new = |report: &mut Report, notice: &Notice| {
        if standing.iter().all(|said| said.reason != notice.reason) {
            add(report, &service.to_string(), notice);
        }
    };
    match preview {
        ServicePreview::Unsupported(why) => {
            let cause = "These Services still need the Go controller";
            let fix = "keep the Go controller running with --controllers=service, or move them to another controller";
            report.finding(Warning, "needs-go-controller", cause, fix).about(service, why);
        }
        ServicePreview::Planned(Preview { changes, warnings, .. }) => {
            for notice in &warnings {
                add_if_new(report, notice);
            }
            if !changes.is_empty() && standing.is_empty() && warnings.is_empty() {
                let cause = "These load balancers are not as their Services ask";
                let fix = "a running controller does this at its next refresh; if it does not, see its log";
                report.finding(Warning, "load-balancer-drift", cause, fix).about(service, changes.join("; "));
            }
        }
        ServicePreview::Failed(why) if service.is_wanted => {
            add_if_new(report, &Notice::new(Reason::SyncLoadBalancerFailed, why));
        }
        ServicePreview::Failed(why) => {
            add_if_new(report, &Notice::new(Reason::DeleteLoadBalancerFailed, why))
        }
        ServicePreview::Pending(what) => report.skip(&format!("the load balancer of {service}"), what),
        ServicePreview::NotOurs(_) => {}
    }
}

fn add_inventory(report: &mut Report, inventory: Inventory) {
    for name in inventory.other_cluster_names {
        let why =
            format!("some load balancers were made under --cluster-name={name}, which is not the one given");
        report.skip(&format!("orphans of the cluster {name}"), why);
    }
    // Nothing here shows that an orphan is unused, so the advice is only to find that out.
    for orphan in inventory.orphans {
        let cause = "These were made for Services that this cluster does not have, and are kept";
        let fix = "find out whether they are in use. They may serve another cluster of the same --cluster-name, or \
                   wait for their Services to be restored, as docs/restoring.md describes";
        report.finding(Warning, "orphaned-cloud-resources", cause, fix).about(orphan.name, orphan.detail);
    }
}
