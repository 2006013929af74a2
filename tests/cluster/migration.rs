//! The commands of docs/migrating.md, with their values for both charts.

use serde_json::Value;

use crate::support::*;

const DAEMON_SETS: &str = "/apis/apps/v1/namespaces/kube-system/daemonsets";

struct Migration<'a> {
    cluster: &'a Cluster,
    cloud: &'a str,
}

impl Migration<'_> {
    fn run(&self, commands: &str) {
        let cloud = self.cloud;
        let values = match cloud {
            "openstack" => {
                r"VALUES=loadBalancers.enabled=true,cluster.name=prod,routes.enabled=true,routes.clusterCIDR=10.244.0.0/16\\,fd00::/48"
            }
            _ => "VALUES=",
        };
        self.cluster.paste(&format!(
            "set -e; CLOUD={cloud} GO_RELEASE=go GO_CHART=tests/cluster/go-chart IMAGE=example/ccm-rs\n\
             {values}\n{commands}"
        ));
    }

    /// No garbage collector runs here, and the stand-in has no pods to wait for.
    fn follow(&self, text: &str) {
        self.run(&from_manual("docs/migrating.md", text).replace(" --cascade=foreground", ""));
    }

    /// The flags of one of the two controllers, if it is installed.
    async fn flags(&self, name: &str) -> Option<Vec<String>> {
        let mut daemon_set = self.cluster.get(&format!("{DAEMON_SETS}/{name}")).await?;
        serde_json::from_value(daemon_set["spec"]["template"]["spec"]["containers"][0]["args"].take()).ok()
    }

    /// What `doctor` says of the two. No pod runs, so it never finds a leader.
    fn conflicts(&self) -> Vec<String> {
        let report = self.cluster.report(&[]);
        let is_conflict =
            |kind: &&str| kind.starts_with("second-") || ["lease-shared", "missing-secret"].contains(kind);
        kinds(&report).into_iter().filter(is_conflict).map(Into::into).collect()
    }
}

fn last_value<'a>(flags: &'a [String], flag: &str, default: &'a str) -> &'a str {
    flags.iter().rev().find_map(|word| word.strip_prefix(flag)?.strip_prefix('=')).unwrap_or(default)
}

#[tokio::test]
#[ignore = "needs a control plane and helm"]
async fn helm_moves_from_the_go_controller_to_beside_it_to_without_it_and_back() {
    let cluster = Cluster::start_without_rbac().await;
    cluster.register([member("cp").label("node-role.kubernetes.io/control-plane", "")]).await;
    for cloud in ["aws", "openstack"] {
        let (migration, go) =
            (Migration { cluster: &cluster, cloud }, format!("{cloud}-cloud-controller-manager"));
        let lease =
            |flags| last_value(flags, "--leader-elect-resource-name", "cloud-controller-manager").to_owned();
        migration
            .run("helm install go $GO_CHART -n kube-system --set cloud=$CLOUD,cloudConfigContents=secret");
        let original = migration.flags(&go).await.unwrap();
        if cloud == "openstack" {
            migration.follow("create secret");
        }

        migration.follow("helm install ccm-rs");
        let ours = migration.flags("ccm-rs").await.unwrap();
        assert_eq!(lease(&ours), lease(&original));
        assert_eq!(migration.conflicts(), [""; 0]);

        migration.follow("go-beside.yaml");
        let beside = migration.flags(&go).await.unwrap();
        assert_ne!(lease(&ours), lease(&beside));
        let both_serve: &[&str] = if cloud == "openstack" { &["second-service-controller"] } else { &[] };
        assert_eq!(migration.conflicts(), both_serve);
        for theirs in [&original, &beside] {
            assert_ne!(
                last_value(&ours, "--secure-port", "10258"),
                last_value(theirs, "--secure-port", "10258")
            );
        }
        if cloud == "openstack" {
            a_second_controllers_flag_is_caught(&migration);
            assert_eq!(last_value(&ours, "--cluster-name", ""), "prod");
            assert_eq!(last_value(&ours, "--cluster-cidr", ""), "10.244.0.0/16,fd00::/48");
        }

        migration.follow("--keep-history");
        assert_eq!((migration.flags(&go).await, migration.conflicts()), (None, Vec::new()));
        if cloud == "openstack" {
            let secret = cluster.get("/api/v1/namespaces/kube-system/secrets/ccm-rs-config").await;
            assert_eq!(secret.unwrap()["data"]["cloud.conf"], Value::from("c2VjcmV0"));
        }

        migration.run(&from_manual("docs/migrating.md", "helm rollback").replace("REVISION", "1"));
        assert_eq!(migration.flags(&go).await, Some(original));
        migration.follow("helm uninstall ccm-rs");
        assert_eq!(migration.flags("ccm-rs").await, None);
        migration.run("helm uninstall go -n kube-system");
    }
}

/// It adds to the chart's own, so the Go controller would go on deleting nodes.
fn a_second_controllers_flag_is_caught(migration: &Migration) {
    migration.run(
        "helm upgrade go $GO_CHART -n kube-system --set cloud=$CLOUD,cloudConfigContents=secret \
           --set-literal 'controllerExtraArgs=- --controllers=service\n- --leader-elect-resource-name=go'",
    );
    assert_eq!(migration.conflicts(), ["second-controller", "second-service-controller"]);
}
