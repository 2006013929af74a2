//! LoadBalancer Services, which this controller does not serve.

use k8s_openapi::api::core::v1::Service;
use kube::{Client, ResourceExt};

use crate::diagnosis::{
    objects,
    report::{Report, Severity::Problem},
};

/// Set by a service controller as soon as it starts on a Service.
const BEING_SERVED: &str = "service.kubernetes.io/load-balancer-cleanup";

pub async fn check(report: &mut Report, client: &Client) {
    let services = objects::all::<Service>(client, None).await;
    for service in report.or_skip("LoadBalancer Services", services).unwrap_or_default() {
        let ingress =
            service.status.as_ref().and_then(|status| status.load_balancer.as_ref()?.ingress.as_ref());
        let is_served = ingress.is_some_and(|ingress| !ingress.is_empty())
            || service.finalizers().iter().any(|f| f == BEING_SERVED);
        if let Some(spec) =
            service.spec.as_ref().filter(|spec| spec.type_.as_deref() == Some("LoadBalancer") && !is_served)
        {
            let fix = "run a load balancer controller, such as the Go controller with --controllers=service \
                       --leader-elect-resource-name=cloud-controller-manager-go --secure-port=10268";
            let class =
                spec.load_balancer_class.as_ref().map(|class| format!("class {class}")).unwrap_or_default();
            let finding = report.finding(
                Problem,
                "unserved-load-balancers",
                "Nothing serves these LoadBalancer Services",
                fix,
            );
            finding
                .about(format!("{}/{}", service.namespace().unwrap_or_default(), service.name_any()), class);
        }
    }
}
