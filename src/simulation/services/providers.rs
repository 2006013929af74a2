//! Providers that break their contract. None can make the controller spin, end it, or harm another Service.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering},
};

use ccm_provider::{
    Answer, Leadership, Provider, Query, async_trait,
    load_balancer::{
        Applied, BoxedSession, Change, Claim, Cluster, Error, Ingress, IpMode, LoadBalancers, Part, Plan,
        Service, Session, boxed,
    },
};

use super::*;

/// It misbehaves for each Service in the way that the Service's name says.
#[derive(Clone, Default)]
struct Faulty {
    calls: Arc<AtomicUsize>,
    /// The name of the last Service that it was asked about.
    service: Arc<parking_lot::Mutex<String>>,
}

#[async_trait]
impl Provider for Faulty {
    fn instance_id(&self, _: &str) -> Option<String> {
        None
    }

    async fn lookup(&self, queries: &[Query]) -> Vec<Answer> {
        vec![Answer::NotOurs; queries.len()]
    }

    fn load_balancers(&self) -> Option<Arc<dyn LoadBalancers>> {
        Some(Arc::new(self.clone()))
    }
}

impl LoadBalancers for Faulty {
    fn claim(&self, service: &Service) -> Claim {
        self.calls.fetch_add(1, Ordering::Relaxed);
        self.service.lock().clone_from(&service.name);
        assert_ne!(service.name, "panics-in-claim");
        Claim::Ours
    }

    fn open(self: Arc<Self>) -> BoxedSession {
        assert_ne!(self.service.lock().clone(), "panics-in-open");
        boxed(FaultySession)
    }
}

struct FaultySession;

#[async_trait]
impl Session for FaultySession {
    type Write = String;

    async fn plan(&mut self, service: &Service, _: &dyn Cluster) -> Result<Plan<String>, Error> {
        let mut plan = Plan::default();
        let change = Change::new(Part::Ports.id("a"), "change it", service.name.clone());
        match service.name.as_str() {
            "sound" => plan.ingress = Some(vec![Ingress::ip([192, 0, 2, 1].into(), IpMode::Vip)]),
            "stays-pending" => plan.pending = Some("it is busy".into()),
            "waits-for-itself" => plan.changes.push(change.clone().after([&change])),
            _ => plan.changes.push(change),
        }
        Ok(plan)
    }

    async fn apply(&mut self, name: String, _: &dyn Leadership) -> Result<Applied, Error> {
        assert_ne!(name, "panics-in-apply");
        Ok(if name == "changes-nothing" { Applied::Made } else { Applied::PlanOutdated })
    }

    async fn wait(&mut self) -> Result<(), Error> {
        Ok(())
    }
}

#[tokio::test(start_paused = true)]
async fn a_faulty_provider_fails_one_service_and_makes_nothing_spin() {
    for (name, most_steps) in [
        ("panics-in-claim", 20),
        ("panics-in-open", 20),
        ("panics-in-apply", 40),
        ("waits-for-itself", 20),
        ("changes-nothing", 150),
        ("is-always-outdated", 500),
        ("stays-pending", 2000),
    ] {
        let scene = Scene::new(0, "", FLAGS, promises::judge).await;
        let provider = Faulty::default();
        let replica = scene.simulation.start_replica_on(Arc::new(provider.clone()), 0, FLAGS);
        scene.create(name, &[80], |_| {});
        scene.run_for(seconds(400)).await;
        let steps = provider.calls.load(Ordering::Relaxed);
        assert!(steps <= most_steps, "{name}: {steps}");
        assert!(replica.metrics().contains("ccm_load_balancers{state=\"failing\"} 1"), "{name}");

        scene.create("sound", &[80], |_| {});
        assert!(scene.time_until(|| scene.address("sound").is_some()).await < seconds(1), "{name}");
    }
}
