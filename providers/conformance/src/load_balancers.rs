//! The checks that a provider's load balancers must pass, and a stand-in for the controller that drives them.

use std::{collections::BTreeSet, net::IpAddr, sync::Arc};

use ccm_provider::{
    async_trait,
    load_balancer::{
        Applied, Backend, BoxedSession, BoxedWrite, Cluster, Error, Finalizer, LoadBalancers, Plan, Port,
        Protocol, Service,
    },
};

use crate::leads::Leads;

const MOST_STEPS: usize = 2000;

/// A cloud that the suite can look into. It starts with no load balancer.
#[async_trait]
pub trait Cloud: Send {
    /// The load balancers of a provider that was just built.
    async fn load_balancers(&mut self) -> Arc<dyn LoadBalancers>;
    /// Starts a machine with this private IP, and returns its node.
    async fn launch(&mut self, ip: IpAddr) -> Backend;
    /// All that load balancers have made in the cloud, in any form that changes when that does, and that shows
    /// each member's IP.
    async fn contents(&mut self) -> String;
    /// Makes every call fail from now on.
    async fn break_down(&mut self);
}

/// The nodes and Services that a plan sees.
#[derive(Clone, Debug, Default)]
pub struct FixedCluster {
    /// What [`Cluster::backends`] returns.
    pub backends: Vec<Backend>,
    /// What [`Cluster::excluded_nodes`] returns.
    pub excluded: Vec<Backend>,
    /// What [`Cluster::services`] returns.
    pub services: Vec<Service>,
}

impl Cluster for FixedCluster {
    fn backends(&self) -> &[Backend] {
        &self.backends
    }

    fn excluded_nodes(&self) -> &[Backend] {
        &self.excluded
    }

    fn services(&self) -> Vec<Arc<Service>> {
        self.services.iter().cloned().map(Arc::new).collect()
    }
}

/// How far [`settle`] got.
#[derive(Debug)]
#[non_exhaustive]
pub struct Outcome {
    /// The summary of each change that was made, in order.
    pub made: Vec<String>,
    /// Why each change failed that did.
    pub errors: Vec<Error>,
    /// The last plan.
    pub plan: Plan<BoxedWrite>,
}

/// Does what the controller does, until nothing is left to try. A change that fails is not tried again.
pub async fn settle(
    session: &mut BoxedSession,
    service: &mut Service,
    cluster: &FixedCluster,
) -> Result<Outcome, Error> {
    let mut made = Vec::new();
    let mut errors = Vec::new();
    let mut failed = BTreeSet::new();
    for _ in 0..MOST_STEPS {
        let mut plan = session.plan(service, cluster).await?;
        let next = plan.ready_changes().into_iter().find(|(_, change)| !failed.contains(&change.id));
        let next = next.map(|(index, _)| index);
        write_to(service, &plan, next.is_some() || plan.pending.is_some());
        if let Some(index) = next {
            let change = plan.changes.remove(index);
            match session.apply(change.write, &Leads(true)).await {
                Ok(Applied::Made) => made.push(change.summary),
                Ok(Applied::PlanOutdated) => {}
                Err(error) => {
                    failed.insert(change.id);
                    errors.push(error);
                }
            }
        } else if plan.pending.is_some() {
            session.wait().await?;
        } else {
            return Ok(Outcome { made, errors, plan });
        }
    }
    panic!("{service} does not settle, after {made:#?}");
}

fn write_to(service: &mut Service, plan: &Plan<BoxedWrite>, has_work: bool) {
    if service.finalizer == Finalizer::Absent && !plan.changes.is_empty() {
        service.finalizer = Finalizer::Ours;
    }
    for (key, value) in &plan.annotations {
        service.annotations.remove(key);
        service.annotations.extend(value.clone().map(|value| (key.clone(), value)));
    }
    if let Some(ingress) = &plan.ingress
        && !(has_work && service.ingress.is_empty())
    {
        service.ingress.clone_from(ingress);
    }
}

/// Runs every check, for a provider that makes something in its cloud.
pub async fn run(cloud: &mut dyn Cloud) {
    let mut cluster = FixedCluster::default();
    for number in [1, 2] {
        cluster.backends.push(cloud.launch([10, 0, 0, number].into()).await);
    }
    let nothing = cloud.contents().await;
    let mut service = web("aaaaaaaa-0000-4000-8000-000000000001");

    let mut session = cloud.load_balancers().await.open();
    let mut plan = session.plan(&service, &cluster).await.expect("a new Service must get a plan");
    assert_eq!(cloud.contents().await, nothing, "a plan must write nothing");
    let (first, _) = *plan.ready_changes().first().expect("a new Service must need a change");
    let outcome = session.apply(plan.changes.remove(first).write, &Leads(false)).await;
    assert!(outcome != Ok(Applied::Made) && cloud.contents().await == nothing, "only a leader may write");

    afresh(cloud, &mut service, &cluster).await;
    assert!(!service.ingress.is_empty(), "a settled Service must have an address");
    assert!(cloud.contents().await.contains("10.0.0.2"), "the contents must show the members");
    let served = service.clone();
    let made = afresh(cloud, &mut service, &cluster).await.made;
    assert!(made.is_empty() && service == served, "a new leader must change nothing");

    cluster.backends.pop();
    cluster.backends.push(cloud.launch([10, 0, 0, 3].into()).await);
    afresh(cloud, &mut service, &cluster).await;
    let made = cloud.contents().await;
    assert!(made.contains("10.0.0.3") && !made.contains("10.0.0.2"), "the members must follow the nodes");

    let plan = afresh(cloud, &mut service.clone(), &FixedCluster::default()).await.plan;
    assert!(plan.unavailable.is_some(), "having no backend must be reported");
    assert_eq!(cloud.contents().await, made, "having no backend must change nothing");

    // Another cluster has a Service of the same name. It may be refused, or get a load balancer of its own.
    let mut namesake = web("aaaaaaaa-0000-4000-8000-000000000002");
    let _ = settle(&mut cloud.load_balancers().await.open(), &mut namesake, &cluster).await;
    namesake.is_wanted = false;
    afresh(cloud, &mut namesake, &cluster).await;
    assert_eq!(cloud.contents().await, made, "a name must prove nothing");

    // A user has replaced the Service whole, so only its name and its UID are left.
    let mut service = Service::new(service.namespace, service.name, service.uid);
    service.is_wanted = false;
    let inventory = cloud.load_balancers().await.inventory(&[Arc::new(service.clone())]).await;
    let uids = inventory.expect("a sound cloud must give an inventory").service_uids;
    assert!(uids.contains(&service.uid), "the inventory must show whose the load balancer is");
    afresh(cloud, &mut service.clone(), &cluster).await;
    assert_eq!(cloud.contents().await, nothing, "a deletion must leave nothing behind");

    cloud.break_down().await;
    let outcome = settle(&mut cloud.load_balancers().await.open(), &mut service, &cluster).await;
    assert!(
        !outcome.is_ok_and(|outcome| outcome.plan.is_settled()),
        "a failure must not pass for a deletion"
    );
}

/// Runs the checks for a provider that makes nothing, and only chooses an address that leads to a node.
pub async fn run_without_cloud(load_balancers: Arc<dyn LoadBalancers>) {
    let ips: [IpAddr; 2] = [[10, 0, 0, 1].into(), [10, 0, 0, 2].into()];
    let backends = ips.iter().map(|&ip| Backend::new(ip.to_string(), [ip])).collect();
    let mut cluster = FixedCluster { backends, ..FixedCluster::default() };
    let plan_for = async |service: &mut Service, cluster: &FixedCluster| {
        let outcome =
            settle(&mut load_balancers.clone().open(), service, cluster).await.expect("there is a plan");
        assert!(
            outcome.made.is_empty() && outcome.plan.is_settled(),
            "with no cloud, nothing is to be changed"
        );
        outcome.plan
    };
    let ip_of = |service: &Service| service.ingress.first().and_then(|entry| entry.ip);

    let mut service = web("aaaaaaaa-0000-4000-8000-000000000001");
    plan_for(&mut service, &cluster).await;
    let first = ip_of(&service).expect("a settled Service must have an address");
    cluster.backends.reverse();
    plan_for(&mut service, &cluster).await;
    assert_eq!(ip_of(&service), Some(first), "a new leader must change nothing");

    cluster.backends.retain(|backend| backend.ips != [first]);
    plan_for(&mut service, &cluster).await;
    assert!(ip_of(&service).is_some_and(|ip| ip != first), "the address must follow the nodes");

    cluster.services.push(service.clone());
    let mut rival = web("aaaaaaaa-0000-4000-8000-000000000002");
    plan_for(&mut rival, &cluster).await;
    assert_ne!(ip_of(&rival), ip_of(&service), "two Services must not share an address and a port");

    let plan = plan_for(&mut service.clone(), &FixedCluster::default()).await;
    assert!(plan.unavailable.is_some(), "having no backend must be reported");

    service.is_wanted = false;
    let plan = plan_for(&mut service, &cluster).await;
    assert!(plan.ingress.is_none_or(|entries| entries.is_empty()), "a deleted Service must get no address");
}

/// Settles the Service as a new leader would, and expects that to work.
async fn afresh(cloud: &mut dyn Cloud, service: &mut Service, cluster: &FixedCluster) -> Outcome {
    let outcome = settle(&mut cloud.load_balancers().await.open(), service, cluster).await;
    let outcome = outcome.expect("a sound cloud must give a plan");
    assert!(outcome.plan.is_settled(), "a sound cloud must take every change: {outcome:?}");
    outcome
}

fn web(uid: &str) -> Service {
    let mut service = Service::new("default", "web", uid);
    service.ports =
        vec![Port::new(Protocol::Tcp, 80, Some(30080)), Port::new(Protocol::Udp, 53, Some(30053))];
    service
}
