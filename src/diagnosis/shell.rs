//! Commands that can be run as they are printed, against the cluster that was asked about.

use crate::cli::Options;

/// The chart's path from the root of a clone, since the chart is in no repository.
pub const CHART: &str = "manifests/helm/cloud-controller-manager";

#[derive(Clone, Default)]
pub struct Shell {
    kubeconfig: Option<String>,
    context: Option<String>,
    /// `--cloud-provider`, `--cloud-config` and `--cluster-name`, where they were given.
    cloud_flags: String,
}

impl Shell {
    pub fn new(options: &Options) -> Self {
        let path = |path: &std::path::PathBuf| path.to_string_lossy().into_owned();
        let cloud_flags = flag("cloud-provider", options.cloud.provider.as_deref())
            + &flag("cloud-config", options.cloud.config.as_ref().map(path).as_deref())
            + &flag("cluster-name", options.cloud.load_balancer_cluster.as_deref());
        Self {
            kubeconfig: options.api.kubeconfig.as_ref().map(path),
            context: options.api.context.clone(),
            cloud_flags,
        }
    }

    pub fn kubectl(&self, arguments: &str) -> String {
        format!("kubectl{} {arguments}", self.cluster_flags("context"))
    }

    pub fn helm(&self, arguments: &str) -> String {
        format!("helm{} {arguments}", self.cluster_flags("kube-context"))
    }

    pub fn explain(&self, object: &str) -> String {
        format!(
            "cloud-controller-manager explain {}{}{}",
            quote(object),
            self.cluster_flags("context"),
            self.cloud_flags
        )
    }

    fn cluster_flags(&self, context_flag: &str) -> String {
        flag("kubeconfig", self.kubeconfig.as_deref()) + &flag(context_flag, self.context.as_deref())
    }
}

/// One word for a POSIX shell.
pub fn quote(text: &str) -> String {
    shlex::try_quote(text).unwrap_or_default().into_owned()
}

fn flag(name: &str, value: Option<&str>) -> String {
    value.map(|value| format!(" --{name}={}", quote(value))).unwrap_or_default()
}
