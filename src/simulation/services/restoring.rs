//! A cluster is lost, and its Services are applied again.

use super::{scenarios::is_settled, *};

const ADOPT: &str = "--adopt-load-balancers";

impl Scene {
    fn apply_all(&self) {
        self.create("web", &[80, 443], make_dual_stack);
        self.create("inside", &[81], |service| service["metadata"]["annotations"][INTERNAL] = "true".into());
    }

    fn wipe(&self) {
        self.replicas.lock().unwrap().clear();
        for service in self.services() {
            self.simulation.world().store(&format!("{SERVICES}/{}", name_of(&service)), None);
        }
    }

    /// The Services' addresses, and all that carries their traffic.
    fn data_path(&self) -> String {
        let statuses: Vec<_> = self.services().iter().map(|service| service["status"].clone()).collect();
        let pools: Vec<_> = self.balancers().into_iter().map(|balancer| balancer.pools).collect();
        let ports = self.cloud.with(|cloud| cloud.project.neutron.ports.clone());
        format!("{statuses:?} {pools:?} {ports:?} {:?}", self.floating_ips())
    }
}

#[tokio::test(start_paused = true)]
async fn every_address_comes_back_wherever_the_adopting_leader_is_killed() {
    for writes in 1..=4 {
        let scene = Scene::start(0, "manage-security-groups=true").await;
        scene.apply_all();
        scene.run_for(seconds(30)).await;
        assert!(is_settled(&scene));
        let before = scene.data_path();

        scene.wipe();
        scene.apply_all();
        scene.start_replica().await;
        let writes_before = scene.cloud.with(|cloud| cloud.writes);
        scene.run_for(seconds(60)).await;
        assert_eq!(scene.events("LoadBalancerRefused"), 2);
        assert_eq!(scene.cloud.with(|cloud| cloud.writes), writes_before);

        scene.replicas.lock().unwrap().clear();
        scene.cloud.with(|cloud| cloud.writes_until_kill = Some(writes));
        scene.start_replica_with(ADOPT).await;
        scene.start_replica_with(ADOPT).await;
        scene.run_for(seconds(90)).await;
        assert_eq!(scene.data_path(), before);
        assert_eq!(scene.cloud.with(|cloud| cloud.writes), writes_before + 4);

        scene.replicas.lock().unwrap().clear();
        scene.start_replica().await;
        scene.delete("web");
        scene.delete("inside");
        scene.time_until(|| scene.services().is_empty()).await;
        assert_eq!(scene.leaks(), [""; 0]);
    }
}
