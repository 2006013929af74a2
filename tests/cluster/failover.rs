//! What a real kube-controller-manager, at its default timers, makes of our early taints. The benchmark has the times.

use futures::future::join_all;
use mock_clouds::{
    Mock,
    ec2::{Ec2, Instance},
    openstack::{OpenStack, PASSWORD, Server},
};
use serde_json::json;

use crate::support::{
    workload::{Kubelet, Workload, controller_manager},
    *,
};

/// What becomes of each machine, in the order of their numbers.
const FATES: [&str; 6] = ["terminated", "stopped", "tolerant", "cut-off", "miscalled", "healthy"];

struct Machine {
    node: String,
    provider_id: String,
    kubelet: Option<Kubelet>,
    workload: Workload,
}

async fn start_machine(cluster: &Cluster, node: String, provider_id: String) -> Machine {
    cluster.register([joining(&node).provider_id(&provider_id)]).await;
    let kubelet = Some(Kubelet::start(&cluster.client, &node).await);
    cluster.initialized(&node).await;
    let tolerations = if node.ends_with("tolerant") { json!([{"operator": "Exists"}]) } else { json!([]) };
    let workload = Workload::start(&cluster.client, &node, &node, tolerations).await;
    Machine { node, provider_id, kubelet, workload }
}

/// `set_state` terminates or stops a machine in the cloud.
async fn fail_machines(
    cluster: &Cluster,
    provider: &str,
    provider_id: impl Fn(u32) -> String,
    set_state: impl Fn(&str, bool),
) {
    let start = |(number, fate)| start_machine(cluster, format!("{provider}-{fate}"), provider_id(number));
    let mut machines = join_all((1..).zip(FATES).map(start)).await;
    for machine in &mut machines[..4] {
        machine.kubelet = None;
    }
    let [terminated, stopped, tolerant, cut_off, miscalled, healthy] = &machines[..] else { unreachable!() };
    for (machine, is_terminated) in
        [(terminated, true), (stopped, false), (tolerant, true), (miscalled, false)]
    {
        set_state(&machine.provider_id, is_terminated);
    }
    let ready = async |machine: &Machine| {
        cluster.node(&machine.node).await["status"]["conditions"][0]["status"].take()
    };

    for machine in [terminated, stopped] {
        until(&format!("{} gets no traffic", machine.node), async || !machine.workload.gets_traffic().await)
            .await;
        assert_eq!(ready(machine).await, "True", "Kubernetes was first on {}", machine.node);
    }

    // Without the wait for volumes, this would take six minutes. A pod that tolerates every taint loses its
    // traffic only if Kubernetes itself gives up on the node.
    for machine in [terminated, stopped] {
        until(&format!("{}'s volume is free", machine.node), async || !machine.workload.has_volume().await)
            .await;
    }
    cluster.deleted(&terminated.node).await;
    until("the tolerant pod gets no traffic", async || !tolerant.workload.gets_traffic().await).await;
    assert_eq!(ready(tolerant).await, "Unknown");

    until("the node that is cut off is Unknown", async || ready(cut_off).await == "Unknown").await;
    for machine in [cut_off, miscalled, healthy] {
        let pod = cluster.get(&format!("/api/v1/namespaces/default/pods/{}", machine.node)).await.unwrap();
        assert!(
            pod["metadata"]["deletionTimestamp"].is_null() && machine.workload.has_volume().await,
            "{pod}"
        );
    }
    assert!(miscalled.workload.gets_traffic().await);
}

#[tokio::test]
#[ignore = "needs a control plane and kube-controller-manager"]
async fn with_a_controller_manager_a_dead_machine_loses_its_traffic_before_kubernetes_gives_up_on_it() {
    let cluster = Cluster::start().await;
    let _manager = Controller::spawn(&mut controller_manager(&cluster.file("admin.kubeconfig")));
    let ec2 =
        Mock::start(Ec2 { instances: (1..=6).map(Instance::numbered).collect(), ..Ec2::default() }).await;
    let nova =
        Mock::start(OpenStack { servers: (1..=6).map(Server::numbered).collect(), ..OpenStack::default() })
            .await;
    let config =
        format!("[Global]\nauth-url={}\nuser-id=u\npassword={PASSWORD}\nKubernetesClusterID=test", nova.url);
    replace_file(&cluster.file("cloud.conf"), &config);
    let _controllers = ["aws", "openstack"].map(|provider| {
        let mut command = cluster.command(provider);
        command
            .arg(cluster.flag("cloud-config", "cloud.conf"))
            .args(["--out-of-service-taint", "--leader-elect=false"]);
        Controller::spawn(command.envs(aws_environment(&ec2.url)))
    });

    let in_ec2 = |id: &str, is_terminated: bool| {
        ec2.with(|ec2| ec2.instance(id).state = if is_terminated { "terminated" } else { "stopped" }.into());
    };
    let in_nova = |id: &str, is_terminated: bool| {
        nova.with(|nova| nova.server(id).status = if is_terminated { "DELETED" } else { "SHUTOFF" }.into());
    };
    tokio::join!(
        fail_machines(&cluster, "aws", |number| Instance::numbered(number).provider_id(), in_ec2),
        fail_machines(&cluster, "openstack", |number| Server::numbered(number).provider_id(), in_nova),
    );
}
