//! The cloud config, the credentials, and what they see.

use ccm_provider::{Answer, Scope};

use super::lease::report_warnings;
use crate::{
    cloud::SettingsCheck,
    diagnosis::{
        assessment::{Assessment, CloudAccess, Outcome},
        report::{Report, Severity::*},
    },
    kubernetes::events::{Notice, Reason},
};

const EDIT_CONFIG: &str = "correct the file; a running controller picks the change up by itself";

pub fn check_access(report: &mut Report, access: CloudAccess, warnings: &[String]) -> Option<Assessment> {
    report_doubts(report, warnings);
    match access {
        CloudAccess::Working(assessment) => return Some(assessment),
        CloudAccess::Unavailable(why) => report.skip("the cloud, and each node's instance", why),
        CloudAccess::BadConfig(problems) => {
            let finding =
                report.finding(Problem, "cloud-config", "The cloud config cannot be used", EDIT_CONFIG);
            for problem in problems {
                finding.about(problem, "");
            }
        }
        CloudAccess::Refused(cause, _) => {
            let fix = "check the credentials, their permissions, and the way to the cloud's API";
            report
                .finding(
                    Problem,
                    "cloud-access",
                    "The cloud refuses these credentials, or does not answer",
                    fix,
                )
                .about(cause, "");
        }
    }
    None
}

fn report_doubts(report: &mut Report, warnings: &[String]) {
    for warning in warnings {
        report
            .finding(Warning, "cloud-config", "The cloud config may not say what was meant", EDIT_CONFIG)
            .about(warning, "");
    }
}

/// Reports what the cloud refuses of the settings. `on_lease` are the running controller's own Warnings, which may
/// say the same.
pub fn check_settings(report: &mut Report, settings: &SettingsCheck, on_lease: &[Notice]) {
    let notice = Notice::new(Reason::CloudSettingsRefused, settings.refusals.join("; "));
    if !settings.refusals.is_empty() && !on_lease.contains(&notice) {
        report_warnings(report, &[notice]);
    }
    if let Some(failure) = &settings.failure {
        let cause =
            "The cloud does not answer about load balancers or routes, so they do not follow the cluster";
        let fix = "check the way to the cloud's API, and then ask its administrator. Nodes are not affected";
        report.finding(Problem, "cloud-outage", cause, fix).about(failure, "");
    }
}

pub async fn check_scope(report: &mut Report, assessment: &Assessment) {
    report_doubts(report, &assessment.config_warnings());
    if let Some(why) = assessment.none_managed().await {
        report_warnings(report, &[Notice::new(Reason::NoNodesManaged, why)]);
    }
    let Some(Scope { description, warning, .. }) = assessment.provider.scope().await else { return };
    report.fact("Scope", description);
    if let Some(warning) = warning {
        report
            .finding(Warning, "cloud-scope", "The cloud config leaves a choice open", EDIT_CONFIG)
            .about(warning, "");
    }
}

/// Reports the nodes that the cloud does not show. Returns whether the credentials seem to be for another account,
/// so that no absence means anything.
pub fn check_visibility(report: &mut Report, outcomes: &[Outcome]) -> bool {
    let with_id: Vec<_> = outcomes.iter().filter(|outcome| outcome.node.provider_id.is_some()).collect();
    let found =
        with_id.iter().filter(|outcome| matches!(outcome.observation.answer, Answer::Found(_))).count();
    report.fact(
        "Cloud",
        format!("sees the instances of {found} of the {} nodes that have a providerID", with_id.len()),
    );
    let is_absent = |outcome: &&Outcome| matches!(outcome.observation.answer, Answer::Absent(_));
    let is_another_account = found == 0 && with_id.iter().any(is_absent);
    for Outcome { node, observation, .. } in with_id {
        let (kind, cause, fix) = match &observation.answer {
            Answer::Absent(_) if is_another_account => (
                "wrong-account",
                "These credentials see none of this cluster's instances",
                "point the cloud config at the account, project and region that the nodes run in",
            ),
            Answer::Failed(_) if !node.is_uninitialized() => (
                "lookup-failed",
                "These nodes cannot be looked up",
                "look the cause up in docs/troubleshooting.md, under \"Cloud lookups fail\"",
            ),
            _ => continue,
        };
        report.finding(Problem, kind, cause, fix).about(&node.name, &observation.answer);
    }
    is_another_account
}
