//! The floor: a bare client that reads nothing, and makes only the two writes that each node needs.

use std::time::Instant;

use futures::{StreamExt, stream};
use serde_json::json;

use crate::{
    cloud::Cloud,
    cluster::{Cluster, Progress, WRITES_AT_ONCE, ZONE, send},
    process::cpu_seconds,
};

pub struct Floor {
    pub seconds: f64,
    pub cpu_seconds: f64,
}

pub async fn measure(cluster: &Cluster, cloud: &Cloud, nodes: u32, progress: &mut Progress) -> Floor {
    let start = Instant::now();
    // On a thread of its own, so that its CPU time can be told from the benchmark's.
    let write_all = || {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        runtime.block_on(async {
            let client = cluster.connect().await;
            let initialize = |number| initialize(&client, cloud.node_name(number));
            stream::iter(1..=nodes).for_each_concurrent(WRITES_AT_ONCE, initialize).await;
        });
        cpu_seconds("thread-self")
    };
    let cpu_seconds = std::thread::scope(|scope| scope.spawn(write_all).join().unwrap());
    progress.reach(nodes).await.unwrap();
    Floor { seconds: start.elapsed().as_secs_f64(), cpu_seconds }
}

async fn initialize(client: &kube::Client, name: String) {
    let addresses =
        json!([{"type": "InternalIP", "address": "10.0.0.1"}, {"type": "Hostname", "address": name}]);
    let labels = json!({ZONE: "z", "topology.kubernetes.io/region": "r", "node.kubernetes.io/instance-type": "t",
        "failure-domain.beta.kubernetes.io/zone": "z", "failure-domain.beta.kubernetes.io/region": "r",
        "beta.kubernetes.io/instance-type": "t"});
    let rest = json!({"metadata": {"labels": labels}, "spec": {"providerID": format!("floor:///{name}"), "taints": []}});
    let path = format!("/api/v1/nodes/{name}");
    send(client, "PATCH", &format!("{path}/status"), json!({"status": {"addresses": addresses}}))
        .await
        .unwrap();
    send(client, "PATCH", &path, rest).await.unwrap();
}
