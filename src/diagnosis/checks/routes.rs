//! Command lines under which the Go controller would create cloud routes.

use ccm_provider::Setup;

use super::workload::Workload;
use crate::{
    cli::{Options, RouteRequest},
    diagnosis::report::{Report, Severity::Problem},
};

/// Parts of the names of the Go controllers' images.
const GO_IMAGES: [&str; 3] =
    ["provider-aws/", "aws-cloud-controller-manager", "openstack-cloud-controller-manager"];

pub fn check(report: &mut Report, options: &Options, setup: &Setup, workloads: &[Workload]) {
    if setup.has_no_routes() {
        return;
    }
    let mut report_on = |subject: &str, request: Option<RouteRequest>| {
        if let Some(request) = request {
            report
                .finding(Problem, "routes-not-created", request.consequence(), RouteRequest::REMEDY)
                .about(subject, "");
        }
    };
    report_on("the flags given to doctor", options.routes);
    for workload @ Workload { name, container, .. } in workloads {
        let is_go =
            container.image.as_ref().is_some_and(|image| GO_IMAGES.iter().any(|part| image.contains(part)));
        // On OpenStack it depends on a router-id, which only the cloud config shows.
        let is_unknown = options.cloud.config.is_none()
            && workload.flag("--cloud-provider").as_deref() == Some("openstack");
        if !is_go && !is_unknown {
            report_on(name, workload.controllers().routes);
        }
    }
}
