//! Random histories, and what must hold at their end.

use serde_json::{Value, json};

use super::{
    MACHINES, Scene,
    history::{History, restrict},
    is_wanted, name_of,
    promises::FOREIGN,
    tag_of,
};
use crate::simulation::{random::run_seeds, seconds};

const STEPS: usize = 40;

/// With every mistake and every rejection still in place, nodes are replaced and Services are restricted.
async fn follow_whatever_is_wrong(scene: &Scene, random: &mut fastrand::Rng) {
    let promise = "members and restrictions converge, whatever else is wrong";
    let lag =
        || scene.services().iter().filter(|service| is_wanted(service)).flat_map(|s| scene.lag(s)).collect();
    scene.converge(lag, promise).await;

    (1..=3).for_each(|number| scene.leave(number));
    for service in scene.services() {
        scene.edit(name_of(&service), |service| restrict(service, "192.0.2.0/25", random));
    }
    // One backoff, and then a load balancer's writes one after another. A pool may need one for each node.
    let most_pools = scene.balancers().iter().map(|balancer| balancer.pools.len()).max().unwrap();
    scene.converge_within(seconds(70 + 20 * most_pools as u64), lag, promise).await;
}

impl Scene {
    pub fn add_foreign_namesake(&self, name: &str) {
        let description = format!("Kubernetes external service default/{name} from cluster kubernetes");
        let listener = json!({"protocol": "TCP", "protocol_port": 80, "tags": [tag_of(name)]});
        let body = json!({"name": tag_of(name), "description": description, "tags": [tag_of(name)], "listeners": [listener], FOREIGN: true});
        self.cloud.with(|cloud| {
            let port = cloud.project.octavia.add(body).unwrap().fields["vip_port_id"].clone();
            for port in [port, Value::Null] {
                let fields = json!({"port_id": port, "description": format!("Floating IP for {description}"), FOREIGN: true});
                cloud.project.neutron.add_floating_ip(&fields);
            }
        });
    }
}

/// Returns how many writes the cloud got.
async fn live_through(seed: u64) -> usize {
    let mut history = History::start(seed).await;
    for _ in 0..STEPS {
        history.step().await;
    }
    let scene = &history.scene;
    scene.cloud.heal();
    scene.cloud.with(|cloud| cloud.writes_until_kill = None);
    scene.cloud.with(|cloud| cloud.project.omits_from = None);
    scene.cloud.with(|cloud| cloud.project.octavia.failing_pushes = 0);
    (1..=MACHINES).for_each(|number| scene.join(number));
    follow_whatever_is_wrong(scene, &mut history.random).await;

    scene.correct_mistakes();
    let shortfalls = || {
        let services = scene.services().into_iter().filter(|service| history.can_be_served(service));
        services.filter_map(|service| scene.shortfall(&service)).collect()
    };
    scene.converge(shortfalls, "every load balancer converges").await;
    scene.converge(|| scene.leftovers(), "a Service that exists and wants nothing has nothing").await;
    // A Service that is deleted without its finalizer leaves an orphan, by design.
    let unguarded = || {
        let services = scene.services().into_iter().filter(|service| scene.could_be_orphaned(service));
        services.map(|service| service.to_string()).collect()
    };
    scene.converge(unguarded, "a finalizer that was stripped comes back").await;

    let omitted = history.random.choice(super::history::LISTS).unwrap();
    scene.cloud.with(|cloud| cloud.project.omits_from = Some(omitted.into()));
    scene.cloud.with(|cloud| cloud.writes_until_kill = Some(seed as usize % 8 + 1));
    for service in scene.services() {
        scene.delete(service["metadata"]["name"].as_str().unwrap());
    }
    scene
        .converge(|| scene.services().iter().map(Value::to_string).collect(), "every Service can be deleted")
        .await;
    let leaks = scene.leaks();
    assert!(leaks.is_empty(), "broken promise: nothing of ours leaks (seed {seed}): {leaks:#?}");
    scene.cloud.with(|cloud| cloud.writes)
}

#[test]
fn no_history_of_services_breaks_a_promise() {
    let (histories, writes) = run_seeds(5, live_through);
    println!("{histories} histories of Services, with {writes} writes to the cloud");
    assert!(writes >= histories * 20, "the histories are too tame to show anything");
}
