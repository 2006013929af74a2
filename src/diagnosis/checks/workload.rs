//! A DaemonSet or Deployment that runs a cloud controller manager, and how to change it.

use std::collections::BTreeMap;

use k8s_openapi::{
    api::core::v1::{Container, PodSpec},
    apimachinery::pkg::apis::meta::v1::{LabelSelector, ObjectMeta},
};
use serde_json::{Value, json};

use super::command_line::{flag_values, words};
use crate::{
    cli::{self, Controllers, Options},
    diagnosis::{
        report::Fix,
        shell::{CHART, Shell, quote},
    },
};

pub const DEFAULT_LEASE: &str = "cloud-controller-manager";

pub struct Workload {
    pub is_daemon_set: bool,
    pub namespace: String,
    /// The name with its kind, as kubectl takes it.
    pub name: String,
    pub metadata: ObjectMeta,
    pub selector: LabelSelector,
    /// Whether the workload is meant to have any pod.
    pub is_scaled_up: bool,
    pub pod: PodSpec,
    pub container: Container,
}

impl Workload {
    /// The last value that its command line gives a flag.
    pub fn flag(&self, flag: &str) -> Option<String> {
        flag_values(&self.container, flag).pop()
    }

    pub fn lease(&self) -> String {
        self.flag("--leader-elect-resource-name").unwrap_or(DEFAULT_LEASE.into())
    }

    pub fn controllers(&self) -> Controllers {
        cli::controllers_of(self.arguments())
    }

    pub fn options(&self) -> Options {
        cli::options_of(self.arguments())
    }

    fn arguments(&self) -> impl Iterator<Item = String> {
        words(&self.container).map(|word| word.replace(['"', '\''], ""))
    }

    /// Whether the workload writes to load balancers, be it this program or the Go controller.
    pub fn serves_load_balancers(&self) -> bool {
        let controllers = self.controllers();
        if controllers.manages_load_balancers {
            return !self.options().dry_run;
        }
        controllers.service && !self.has_our_image()
    }

    /// Whether the workload writes routes, be it this program or the Go controller.
    #[cfg(feature = "routes")]
    pub fn makes_routes(&self) -> bool {
        let controllers = self.controllers();
        if controllers.manages_routes {
            return !self.options().dry_run;
        }
        controllers.routes.is_some() && !self.has_our_image()
    }

    pub fn has_our_image(&self) -> bool {
        self.container.image.as_ref().is_some_and(|image| image.contains("ccm-rs"))
    }

    /// A fix that merges `pod_spec` into the pod template. Helm's next upgrade would conflict with that, so where
    /// Helm owns the object, the chart's values are set instead. `our_values` are those for this project's chart.
    pub fn change(&self, shell: &Shell, pod_spec: Value, our_values: &str) -> Fix {
        let entry = |map: &Option<BTreeMap<String, String>>, key: &str| map.as_ref()?.get(key).cloned();
        let Some(release) = entry(&self.metadata.annotations, "meta.helm.sh/release-name") else {
            let patch = quote(&json!({"spec": {"template": {"spec": pod_spec}}}).to_string());
            return Fix::run(
                shell.kubectl(&format!("-n {} patch {} --type=merge -p {patch}", self.namespace, self.name)),
            );
        };
        let is_our_chart = entry(&self.metadata.labels, "app.kubernetes.io/name").as_deref()
            == Some("cloud-controller-manager");
        if is_our_chart && !our_values.is_empty() {
            // With plain --reuse-values, setting a value to null does not remove it.
            let upgrade = format!(
                "upgrade {} {CHART} -n {} --reset-then-reuse-values {our_values}",
                quote(&release),
                self.namespace
            );
            return Fix::after("set the chart's values, from a clone of ccm-rs", shell.helm(&upgrade));
        }
        // The upstream charts name these values as the pod's fields, except for one.
        let values = pod_spec.to_string().replace("hostNetwork", "hostNetworking");
        format!("in the Helm release {release}, set the chart's values {values}").into()
    }
}
