//! Other cloud controller managers, which may keep ours from the Lease or work on the same nodes.

use super::{
    installation::{InstalledControllers, lease_name},
    workload::Workload,
};
use crate::{
    cli::Options,
    diagnosis::report::{Report, Severity::Problem},
};

pub fn check(
    report: &mut Report,
    options: &Options,
    installed: &InstalledControllers,
    has_leader: Option<bool>,
) {
    let lease = lease_name(options);
    let our_provider =
        options.cloud.provider.clone().or_else(|| installed.ours.first()?.flag("--cloud-provider"));
    let is_ours_there = !installed.ours.is_empty() || has_leader == Some(true);
    for other in installed.others.iter().filter(|other| other.is_scaled_up) {
        let name = format!("{} in {}", other.name, other.namespace);
        let controllers = other.controllers();
        if other.lease() == lease {
            if other.flag("--leader-elect").as_deref() == Some("false") {
                continue;
            }
            let cause = "A controller that does not handle nodes competes for our Lease, and while it leads nobody handles them";
            let fix = "give it --leader-elect-resource-name=cloud-controller-manager-go";
            report
                .finding(Problem, "lease-shared", cause, fix)
                .about(name, format!("uses the Lease {lease}"));
        } else if (controllers.node || controllers.lifecycle)
            && has_the_same_nodes(other, our_provider.as_deref())
        {
            let (cause, fix) = if is_ours_there {
                (
                    "Another controller handles the same nodes under another Lease, so both write to them",
                    "take cloud-node and cloud-node-lifecycle out of its --controllers".into(),
                )
            } else {
                (
                    "The controller that handles nodes uses another Lease",
                    format!("run doctor with --leader-elect-resource-name={}", other.lease()),
                )
            };
            report
                .finding(Problem, "second-controller", cause, fix)
                .about(name, format!("uses the Lease {}", other.lease()));
        }
    }
}

/// Whether another controller handles our nodes. Two clouds in one cluster each have a controller, and so can two
/// selectors.
fn has_the_same_nodes(other: &Workload, our_provider: Option<&str>) -> bool {
    other.flag("--node-selector").is_none()
        && our_provider.is_none_or(|ours| other.flag("--cloud-provider").as_deref() == Some(ours))
}
