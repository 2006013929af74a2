use std::process::Command;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::*;

const BINARY: &str = env!("CARGO_BIN_EXE_cloud-controller-manager");
const EXTERNAL: &str = "--cloud-provider=external";
const CONTROL_PLANE: &str = "node-role.kubernetes.io/control-plane";

/// Real kubelets, containerd, scheduler and controller manager, with no kube-proxy and no CNI.
struct Lab(TempDir);

impl Lab {
    fn script(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(in_repository("hack/lab/nodes/lab.sh"));
        command.arg(self.0.path()).args(arguments);
        command
    }

    fn run(&self, line: &str) -> String {
        output_of(self.script(&["run"]).args(line.split(' ')))
    }

    /// `null` for an object that does not exist.
    fn get(&self, what: &str) -> Value {
        serde_json::from_str(&self.run(&format!("kubectl get {what} --ignore-not-found --output=json")))
            .unwrap_or_default()
    }

    async fn once(&self, what: &str, holds: impl Fn(&Value) -> bool) -> Value {
        until_some(what, async || {
            tokio::time::sleep(std::time::Duration::from_millis(500)).await;
            Some(self.get(what)).filter(&holds)
        })
        .await
    }

    async fn power_on(&self, number: &str, flags: &[&str]) -> Value {
        output_of(self.script(&["power-on", number]).args(flags));
        self.once(&format!("node n{number}"), Value::is_object).await
    }

    fn install(&self, values: Value) {
        let file = self.0.path().join("values.json");
        replace_file(&file, &values.to_string());
        let chart =
            self.0.path().join(concat!("cloud-controller-manager-", env!("CARGO_PKG_VERSION"), ".tgz"));
        self.run(&format!(
            "helm upgrade --install ccm-rs {} --namespace=kube-system --values={}",
            chart.display(),
            file.display()
        ));
    }

    fn leader(&self) -> String {
        let lease = self.get("lease cloud-controller-manager --namespace=kube-system");
        lease["spec"]["holderIdentity"].as_str().unwrap().split('_').next().unwrap().into()
    }

    fn doctor(&self) -> Value {
        let output =
            self.script(&["run", BINARY, "doctor", "--cloud-provider=fake", "-o", "json"]).output().unwrap();
        serde_json::from_slice(&output.stdout).unwrap()
    }
}

impl Drop for Lab {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let _ = self.script(&["run", "kubectl", "describe", "pods", "--namespace=kube-system"]).status();
        }
        let _ = self.script(&["down"]).status();
    }
}

fn inventory(terminated: &str) -> Value {
    let machine = |number| {
        let name = format!("n{number}");
        let addresses = [json!({"type": "InternalIP", "address": format!("10.99.0.1{number}")})];
        json!({"state": if name == terminated { "terminated" } else { "running" }, "name": name, "addresses": addresses})
    };
    json!({"provider": "fake", "cloudConfigContents": json!({"instances": ([1, 2, 3, 4].map(machine))}).to_string()})
}

#[tokio::test]
#[ignore = "needs root, containerd and cgroup v1"]
async fn the_packaged_chart_bootstraps_real_kubelets_and_outlives_its_leaders_machine() {
    const PODS: &str = "pods --namespace=kube-system --selector=app.kubernetes.io/instance=ccm-rs";
    let lab = Lab(tempfile::tempdir().unwrap());
    output_of(&mut lab.script(&["up", BINARY]));
    output_of(Command::new("helm").arg("package").arg(in_repository(CHART)).current_dir(lab.0.path()));
    let taints =
        format!("--register-with-taints={CONTROL_PLANE}:NoSchedule,node-role.kubernetes.io/etcd:NoExecute");
    lab.power_on("1", &[EXTERNAL, &taints, "--node-ip=10.99.0.11", "--provider-id=kind://docker/kind/n1"])
        .await;
    let without_ip = lab.power_on("2", &[EXTERNAL, &taints]).await;
    lab.power_on("3", &[EXTERNAL, "--node-ip=10.99.0.13"]).await;
    assert_eq!(addresses(&without_ip), ["Hostname n2"]);
    assert!(
        [UNINITIALIZED, "node.kubernetes.io/not-ready"].iter().all(|taint| has_taint(&without_ip, taint))
    );
    lab.run(&format!("kubectl label nodes n1 n2 {CONTROL_PLANE}="));

    lab.install(json!({"provider": "fake"}));
    for (name, id) in [("n1", "kind://docker/kind/n1"), ("n2", "fake:///n2"), ("n3", "fake:///n3")] {
        let node = lab.once(&format!("node {name}"), |node| !has_taint(node, UNINITIALIZED)).await;
        assert_eq!(node["spec"]["providerID"], id);
    }
    let both = |holds: fn(&Value) -> bool| {
        move |pods: &Value| {
            pods["items"].as_array().is_some_and(|pods| pods.len() == 2 && pods.iter().all(holds))
        }
    };
    let first_pods = lab.once(PODS, both(|pod| pod["status"]["containerStatuses"][0]["ready"] == true)).await;
    assert_eq!(lab.doctor()["findings"], json!([]));

    lab.install(inventory(""));
    lab.once(PODS, both(|pod| pod["status"]["podIP"].is_string())).await;
    assert!(
        lab.run("kubectl logs --namespace=kube-system daemonset/ccm-rs")
            .contains("using the API server at https://127.0.0.1:6443")
    );

    a_kubelet_without_the_flag_is_named_and_its_remedy_works(&lab).await;
    a_bad_flag_shows_in_the_pods_status(&lab).await;

    let identity = |pods: &Value| [0, 1].map(|index| pods["items"][index]["metadata"]["uid"].clone());
    let is_unshaken = both(|pod| {
        let status = &pod["status"]["containerStatuses"][0];
        status["ready"] == true && status["restartCount"] == 0
    });
    let pods = lab.get(PODS);
    assert!(is_unshaken(&pods) && identity(&pods) == identity(&first_pods), "{pods}");

    let leader = lab.leader();
    output_of(&mut lab.script(&["power-off", &leader[1..]]));
    lab.install(inventory(&leader));
    lab.once(&format!("node {leader}"), Value::is_null).await;
    assert_eq!(lab.leader(), if leader == "n1" { "n2" } else { "n1" });
    assert_eq!(lab.get("nodes")["items"].as_array().unwrap().len(), 3);
}

async fn a_kubelet_without_the_flag_is_named_and_its_remedy_works(lab: &Lab) {
    let skipped = lab.power_on("4", &[]).await;
    let events =
        lab.once("events --field-selector=reason=NodeSkipped", |events| events["items"][0].is_object()).await;
    let advice = events["items"][0]["message"].as_str().unwrap();
    let findings = lab.doctor()["findings"].take();
    assert_eq!((&findings[0]["kind"], &findings[1]), (&json!("skipped-nodes"), &Value::Null));
    assert!(advice.contains(&format!("`{}`", findings[0]["command"].as_str().unwrap())), "{findings}");

    // The flag alone does not help.
    output_of(&mut lab.script(&["power-off", "4"]));
    lab.power_on("4", &[EXTERNAL, "--node-labels=restarted=yes", "--node-ip=10.99.0.14"]).await;
    let restarted = lab
        .once("node n4", |node| {
            node["metadata"]["annotations"]["alpha.kubernetes.io/provided-node-ip"].is_string()
        })
        .await;
    assert_eq!(restarted["metadata"]["uid"], skipped["metadata"]["uid"]);
    assert!(!has_taint(&restarted, UNINITIALIZED) && restarted["spec"]["providerID"].is_null());

    lab.run(advice.split('`').nth(1).unwrap());
    lab.once("node n4", |node| node["spec"]["providerID"] == "fake:///n4").await;
}

async fn a_bad_flag_shows_in_the_pods_status(lab: &Lab) {
    // As the upstream OpenStack chart starts it.
    let arguments = ["/bin/openstack-cloud-controller-manager", "--cloud-provider=external"];
    let spec = json!({"nodeName": "n3", "hostNetwork": true, "tolerations": [{"operator": "Exists"}]});
    let image = format!("--image=localhost/ccm-rs:{}", env!("CARGO_PKG_VERSION"));
    for (pod, option) in [("by-argument", "--command=false"), ("by-command", "--command=true")] {
        let overrides = json!({"spec": spec});
        lab.run(&format!(
            "kubectl run {pod} {image} --restart=Never --overrides={overrides} {option} -- {}",
            arguments.join(" ")
        ));
        let pod = lab.once(&format!("pod {pod}"), |pod| pod["status"]["phase"] == "Failed").await;
        let message = pod["status"]["containerStatuses"][0]["state"]["terminated"]["message"]
            .as_str()
            .unwrap_or_default();
        assert!(message.contains("belongs on the kubelet") && message.lines().count() == 1, "{pod}");
    }
}
