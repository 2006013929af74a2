//! The findings of `doctor` about the load balancers that this controller manages.

use std::sync::Arc;

use ccm_provider::{Provider, load_balancer::Service};
use kube::Client;

use super::Survey;
use crate::{
    cli::Options,
    cloud::GuardedLoadBalancers,
    controllers::{preview::Preview, service::ServicePreview},
    diagnosis::{
        report::{Report, Severity::*},
        warnings::Warnings,
    },
    kubernetes::{
        events::{Notice, Reason},
        nodes::Node,
    },
};

/// `provider` is `None` where the cloud cannot be asked.
pub async fn check(
    report: &mut Report,
    client: &Client,
    options: &Options,
    nodes: &[Node],
    provider: Option<Arc<dyn Provider>>,
) {
    let Some(mut survey) = report.or_skip("load balancers", Survey::read(client, nodes).await) else {
        return;
    };
    let standing = report.or_skip("the Warnings on Services", Warnings::on_services(client, options).await);
    for service in survey.objects().map(|object| &object.service) {
        for notice in standing.iter().flat_map(|warnings| warnings.on_uid(&service.uid)) {
            add(report, service, notice);
        }
    }
    let Some(provider) = provider.filter(|_| options.manages_load_balancers()) else {
        return report.skip(
            "each load balancer, and orphans",
            "this takes the cloud flags and --manage-load-balancers",
        );
    };
    let Some(cloud) = GuardedLoadBalancers::of(&*provider) else {
        let cause = "--manage-load-balancers does nothing, since the provider or its config offers none";
        return report
            .finding(Problem, "load-balancers-off", cause, "check `enabled` in [LoadBalancer]")
            .about("the cloud config", "");
    };

    let orphans = survey.take_inventory(&cloud).await;
    for (service, preview) in survey.previews(&cloud).await {
        let has_event = standing.as_ref().is_some_and(|warnings| !warnings.on_uid(&service.uid).is_empty());
        match preview {
            ServicePreview::Unsupported(why) => {
                let fix = "keep the Go controller running with --controllers=service, or move them to another controller";
                report
                    .finding(
                        Warning,
                        "needs-go-controller",
                        "These Services still need the Go controller",
                        fix,
                    )
                    .about(service, why);
            }
            _ if has_event => {}
            ServicePreview::Planned(Preview { changes, warnings, .. }) => {
                warnings.iter().for_each(|notice| add(report, service, notice));
                if !changes.is_empty() {
                    let fix =
                        "a running controller does this at its next refresh; if it does not, see its log";
                    report
                        .finding(
                            Warning,
                            "load-balancer-drift",
                            "These load balancers are not as their Services ask",
                            fix,
                        )
                        .about(service, changes.join("; "));
                }
            }
            ServicePreview::NoAnswer(why) => report.skip(&format!("the load balancer of {service}"), why),
            ServicePreview::NotOurs(_) => {}
        }
    }

    for orphan in report.or_skip("orphans in the cloud", orphans).unwrap_or_default() {
        let cause = "These were made for Services that this cluster no longer has";
        let fix = "make sure that no other cluster has the same --cluster-name, and then delete them by hand";
        report.finding(Warning, "orphaned-cloud-resources", cause, fix).about(orphan.name, orphan.detail);
    }
}

fn add(report: &mut Report, service: &Service, notice: &Notice) {
    let (severity, kind, cause) = match notice.reason {
        Reason::LoadBalancerRefused => {
            (Problem, "load-balancer-refused", "These Services ask for what cannot be done")
        }
        Reason::UnAvailableLoadBalancer => {
            (Problem, "load-balancer-unavailable", "These Services have nowhere to send traffic")
        }
        Reason::LoadBalancerDiffers => {
            (Warning, "load-balancer-differs", "These load balancers work, but not quite as asked")
        }
        _ => (Problem, "load-balancer-failing", "Changes to these load balancers fail"),
    };
    report.finding(severity, kind, cause, "correct what is named above").about(service, &notice.message);
}
