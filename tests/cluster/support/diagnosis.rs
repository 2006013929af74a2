//! Running `plan`, `doctor` and `explain`, and reading their reports.

use std::{path::Path, process::Command};

use serde_json::Value;

use super::{Cluster, binary, in_repository, output_of, replace_file, until_some};

impl Cluster {
    /// Runs as a user at a laptop does, and returns the exit status and the output.
    pub fn diagnose(&self, arguments: &[&str]) -> (i32, String) {
        let output =
            binary().env("KUBECONFIG", self.file("admin.kubeconfig")).args(arguments).output().unwrap();
        (output.status.code().unwrap(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
    }

    pub fn diagnose_with_cloud(&self, arguments: &[&str]) -> (i32, String) {
        self.diagnose(
            &[arguments, &["--cloud-provider=fake", &self.flag("cloud-config", "inventory.yaml")]].concat(),
        )
    }

    pub async fn versions(&self) -> Vec<Value> {
        let mut versions = Vec::new();
        for path in
            ["/api/v1/nodes", "/api/v1/events", "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases"]
        {
            let items = self.get(path).await.unwrap()["items"].as_array().unwrap().clone();
            let ours = items
                .into_iter()
                .filter(|item| !item["metadata"]["name"].as_str().unwrap().starts_with("apiserver"));
            versions.extend(ours.map(|item| item["metadata"]["resourceVersion"].clone()));
        }
        versions
    }
}

pub fn finding<'a>(report: &'a Value, kind: &str) -> &'a Value {
    let found = report["findings"].as_array().unwrap().iter().find(|finding| finding["kind"] == kind);
    found.unwrap_or_else(|| panic!("no {kind} in {report:#}"))
}

pub fn kinds(report: &Value) -> Vec<&str> {
    let mut kinds: Vec<_> =
        report["findings"].as_array().unwrap().iter().map(|f| f["kind"].as_str().unwrap()).collect();
    kinds.sort_unstable();
    kinds
}

impl Cluster {
    pub fn report(&self, flags: &[&str]) -> Value {
        let (_, output) = self.diagnose(&[&["doctor", "-o", "json"], flags].concat());
        serde_json::from_str(&output).unwrap_or_else(|_| panic!("{output}"))
    }

    /// Waits until `doctor` reports exactly these kinds.
    pub async fn reports(&self, flags: &[&str], expected: &[&str]) -> Value {
        until_some(&format!("doctor reports {expected:?}"), async || {
            let report = self.report(flags);
            eprintln!("doctor reports {:?}", kinds(&report));
            (kinds(&report) == expected).then_some(report)
        })
        .await
    }

    /// Runs a command as an administrator would paste it, in a clone.
    pub fn paste(&self, command: &str) -> String {
        let programs = Path::new(env!("CARGO_BIN_EXE_cloud-controller-manager")).parent().unwrap();
        let mut shell = Command::new("sh");
        shell.env("PATH", format!("{}:{}", programs.display(), std::env::var("PATH").unwrap()));
        shell.env("KUBECONFIG", self.file("admin.kubeconfig")).env("KUBECACHEDIR", self.file("cache"));
        output_of(shell.current_dir(in_repository("")).arg("-c").arg(command))
    }

    pub fn write_account_kubeconfig(&self, namespace: &str, account: &str, file: &str) {
        let token = self.paste(&format!("kubectl -n {namespace} create token {account}"));
        let [kubeconfig, visitor] = ["visitor.kubeconfig", "visitor.token"]
            .map(|name| std::fs::read_to_string(self.file(name)).unwrap());
        replace_file(&self.file(file), &kubeconfig.replace(visitor.trim(), token.trim()));
    }

    /// Sees a finding, runs its command as it is printed, and sees the finding go.
    pub fn fix(&self, kind: &str, flags: &[&str]) -> Value {
        let found = finding(&self.report(flags), kind).clone();
        let command = found["command"].as_str().unwrap_or_else(|| panic!("{found}"));
        let text = self.diagnose(&[&["doctor"], flags].concat()).1;
        assert!(text.lines().any(|line| line.ends_with(command)), "{text}");
        self.paste(command);
        let report = self.report(flags);
        assert!(!report["findings"].as_array().unwrap().contains(&found), "{report:#}");
        found
    }
}
