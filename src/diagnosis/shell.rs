//! Commands that can be run as they are printed, against the cluster that was asked about.

use crate::cli::Options;

/// The chart's path from the root of a clone, since the chart is in no repository.
pub const CHART: &str = "manifests/helm/cloud-controller-manager";

#[derive(Clone, Default)]
pub struct Shell {
    kubeconfig: Option<String>,
    context: Option<String>,
    /// The flags without which `explain` could come to another answer.
    deciding_flags: String,
}

impl Shell {
    pub fn new(options: &Options) -> Self {
        let path = |path: &std::path::PathBuf| path.to_string_lossy().into_owned();
        let deciding_flags =
            options.deciding_flags.iter().map(|(name, value)| flag(name, Some(value))).collect();
        Self {
            kubeconfig: options.api.kubeconfig.as_ref().map(path),
            context: options.api.context.clone(),
            deciding_flags,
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
            self.deciding_flags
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cli::options_of;

    #[test]
    fn explain_gets_every_flag_that_could_change_its_answer() {
        let line = "doctor -o json --v=4 --cloud-provider fake --node-deletion-delay=20m --adopt-nodes \
                    --node-labels-from-tags=a --node-labels-from-tags=b --node-selector=!edge --context=prod \
                    --cluster-name=blue --cluster-cidr=10.244.0.0/16";
        let shell = Shell::new(&options_of(line.split_whitespace().map(str::to_owned)));
        assert_eq!(
            shell.explain("web"),
            "cloud-controller-manager explain web --context=prod --cloud-provider=fake --node-selector='!edge' \
             --node-labels-from-tags=a --node-labels-from-tags=b --node-deletion-delay=20m --adopt-nodes=true \
             --cluster-name=blue --cluster-cidr=10.244.0.0/16"
        );
    }
}
