//! Nodes that leave in good order, and machines that go off.

use super::{
    scenarios::{is_settled, serving},
    *,
};
use crate::{
    kubernetes::nodes::{Ready, keys},
    simulation::world::NODE_LEASES,
};

const LABEL: &str = "node.kubernetes.io/exclude-from-external-load-balancers";
const DELETION: &str = "deletionTimestamp";
const AUTOSCALER: &str = "ToBeDeletedByClusterAutoscaler";
/// What says that a node is leaving.
pub const MARKS: [&str; 4] = [LABEL, DELETION, AUTOSCALER, "karpenter.sh/disrupted"];

impl Scene {
    /// `mark` is one of [`MARKS`], or any other taint.
    pub fn mark_node(&self, number: u32, mark: &str) {
        self.simulation.world().edit_node(&Server::numbered(number).name, |node| match mark {
            LABEL => node["metadata"]["labels"][LABEL] = "".into(),
            DELETION => node["metadata"][DELETION] = "2002-01-01T00:00:00Z".into(),
            _ => node["spec"]["taints"] = json!([{"key": mark, "effect": "NoSchedule"}]),
        });
    }

    /// For each pool, whether the node's member serves. `None` if it has none.
    fn members_of_node(&self, number: u32) -> Vec<Option<bool>> {
        let address = format!("10.0.0.{number}");
        let pools = self.balancers().remove(0).pools;
        pools
            .iter()
            .map(|pool| pool.members.iter().find(|member| member["address"] == address).map(serves))
            .collect()
    }
}

#[tokio::test(start_paused = true)]
async fn every_node_is_replaced_in_turn_and_each_is_drained_before_it_goes() {
    for settings in
        ["manage-security-groups=true", "lb-provider=ovn", "provider-requires-serial-api-calls=true"]
    {
        let scene = serving(settings).await;
        scene.time_until(|| is_settled(&scene)).await;
        for (old, mark) in (1..=3).zip(&MARKS[1..]) {
            scene.join(old + 3);
            scene.mark_node(old, mark);
            let taken = scene.time_until(|| scene.members_of_node(old) == [Some(false); 2]).await;
            assert!(taken < seconds(15), "{taken:?}");
            scene.run_for(seconds(120)).await;
            assert_eq!(scene.members_of_node(old), [Some(false); 2]);
            scene.leave(old);
            scene.time_until(|| is_settled(&scene)).await;
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_node_that_stays_excluded_is_removed_when_its_time_is_over() {
    let scene = serving("").await;
    scene.mark_node(1, LABEL);
    let taken = scene.time_until(|| scene.members_of_node(1) == [None; 2]).await;
    assert!((seconds(600)..seconds(606)).contains(&taken), "{taken:?}");
}

#[tokio::test(start_paused = true)]
async fn a_new_leader_undoes_the_draining_of_a_node_that_stays_after_all() {
    let scene = serving("").await;
    scene.mark_node(1, AUTOSCALER);
    scene.time_until(|| scene.members_of_node(1) == [Some(false); 2]).await;
    scene.replicas.lock().unwrap().clear();
    scene.join(1);
    scene.start_replica().await;
    scene.time_until(|| is_settled(&scene)).await;
}

#[tokio::test(start_paused = true)]
async fn the_last_nodes_that_leave_go_on_serving() {
    let scene = serving("").await;
    for number in 1..=3 {
        scene.mark_node(number, AUTOSCALER);
        scene.run_for(seconds(20)).await;
    }
    scene.run_for(seconds(700)).await;
    assert_eq!(scene.members_of_node(3), [Some(true); 2]);
}

#[tokio::test(start_paused = true)]
async fn under_policy_local_a_node_that_the_autoscaler_takes_serves_until_it_is_gone() {
    let scene = Scene::start(0, "").await;
    scene.create("web", &[80], |service| service["spec"]["healthCheckNodePort"] = 32000.into());
    scene.time_until(|| is_settled(&scene)).await;
    scene.mark_node(1, AUTOSCALER);
    scene.run_for(seconds(700)).await;
    assert_eq!(scene.members_of_node(1), [Some(true)]);
}

#[tokio::test(start_paused = true)]
async fn a_machine_that_goes_down_is_in_no_pool_within_25_s_and_comes_back() {
    let states = [
        json!({"status": "SHUTOFF"}),
        json!({"status": "ACTIVE", "OS-EXT-STS:task_state": "powering-off"}),
        json!({"status": "ACTIVE", "OS-EXT-STS:task_state": "deleting"}),
    ];
    for (state, is_kept) in states.iter().zip([false, false, true]) {
        let scene = serving("").await;
        scene.replicas.lock().unwrap().clear();
        scene.start_replica_with("--controllers=cloud-node-lifecycle").await;
        let server = Server::numbered(1);
        let renew = |time: &str| {
            let lease = json!({"spec": {"renewTime": time}});
            scene.simulation.world().storage.objects.insert(format!("{NODE_LEASES}/{}", server.name), lease);
        };
        renew("before");
        for number in 1..=3 {
            scene.simulation.world().set_ready(&Server::numbered(number).name, Ready::True);
        }
        if is_kept {
            let keep = |node: &mut Value| node["metadata"]["annotations"][keys::KEEP] = "true".into();
            scene.simulation.world().edit_node(&server.name, keep);
        }
        scene.run_for(seconds(30)).await;

        scene.cloud.with(|cloud| cloud.project.server(&server.id).fields = state.clone());
        let is_out = || scene.members_of_node(1) == [None; 2] && scene.balancers()[0].status() == "ACTIVE";
        let taken = scene.time_until(is_out).await;
        assert!(taken <= seconds(25), "{state}: {taken:?}");

        scene.cloud.with(|cloud| cloud.project.server(&server.id).fields = json!({}));
        renew("after");
        assert!(scene.time_until(|| is_settled(&scene)).await < seconds(15));
    }
}
