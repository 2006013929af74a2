//! The checks that a provider's load balancers must pass, and a stand-in for the controller that drives them.

use std::{net::IpAddr, sync::Arc};

use ccm_provider::{
    async_trait,
    load_balancer::{
        Backend, Cluster, Error, Finalizer, LoadBalancers, Plan, Port, Protocol, Service, Session,
    },
};

use crate::leads::Leads;

const MOST_STEPS: usize = 200;

/// A cloud that the suite can look into. It starts with no load balancer.
#[async_trait]
pub trait Cloud: Send {
    /// The load balancers of a provider that was just built.
    async fn load_balancers(&mut self) -> Arc<dyn LoadBalancers>;
    /// Starts a machine with this private IP, and returns its node.
    async fn launch(&mut self, ip: IpAddr) -> Backend;
    /// All that load balancers have made in the cloud, in any form that changes when that does.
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

/// Does what the controller does, until the Service is settled. Returns the last plan, with every change
/// that was made on the way.
pub async fn settle(
    session: &mut dyn Session,
    service: &mut Service,
    cluster: &FixedCluster,
) -> Result<Plan, Error> {
    let mut made = Vec::new();
    for _ in 0..MOST_STEPS {
        let mut plan = session.plan(service, cluster).await?;
        write_to(service, &plan);
        if plan.pending.is_some() {
            session.wait().await?;
        } else if let Some(change) = plan.changes.first() {
            made.extend(session.apply(&Leads(true)).await?.then(|| change.clone()));
        } else {
            plan.changes = made;
            return Ok(plan);
        }
    }
    panic!("{service} does not settle, after {made:#?}");
}

fn write_to(service: &mut Service, plan: &Plan) {
    if service.finalizer == Finalizer::Absent && !plan.changes.is_empty() {
        service.finalizer = Finalizer::Ours;
    }
    for (key, value) in &plan.annotations {
        service.annotations.remove(key);
        service.annotations.extend(value.clone().map(|value| (key.clone(), value)));
    }
    if let Some(ingress) = &plan.ingress {
        service.ingress.clone_from(ingress);
    }
}

/// Runs every check.
pub async fn run(cloud: &mut dyn Cloud) {
    let backends = vec![cloud.launch([10, 0, 0, 1].into()).await, cloud.launch([10, 0, 0, 2].into()).await];
    let (cluster, nothing) = (FixedCluster { backends, ..FixedCluster::default() }, cloud.contents().await);
    let mut service = web("aaaaaaaa-0000-4000-8000-000000000001");

    let mut session = cloud.load_balancers().await.open();
    assert!(session.plan(&service, &cluster).await.is_ok());
    assert_eq!(cloud.contents().await, nothing, "a plan must write nothing");
    assert_ne!(session.apply(&Leads(false)).await, Ok(true));
    assert_eq!(cloud.contents().await, nothing, "only a leader may write");

    assert!(afresh(cloud, &mut service, &cluster).await.is_ok());
    assert!(!service.ingress.is_empty(), "a settled Service must have an address");
    let (served, made) = (service.clone(), cloud.contents().await);
    assert_eq!(afresh(cloud, &mut service, &cluster).await.map(|plan| plan.changes), Ok(Vec::new()));
    assert_eq!(service, served, "a new leader must change nothing");

    let plan = afresh(cloud, &mut service.clone(), &FixedCluster::default()).await;
    assert!(plan.is_ok_and(|plan| plan.unavailable.is_some()), "having no backend must be reported");
    assert_eq!(cloud.contents().await, made, "having no backend must change nothing");

    // Another cluster has a Service of the same name. It may be refused, or get a load balancer of its own.
    let mut namesake = web("aaaaaaaa-0000-4000-8000-000000000002");
    let _ = afresh(cloud, &mut namesake, &cluster).await;
    namesake.is_wanted = false;
    assert!(afresh(cloud, &mut namesake, &cluster).await.is_ok());
    assert_eq!(cloud.contents().await, made, "a name must prove nothing");

    service.is_wanted = false;
    assert!(afresh(cloud, &mut service.clone(), &cluster).await.is_ok());
    assert_eq!(cloud.contents().await, nothing, "a deletion must leave nothing behind");

    cloud.break_down().await;
    let outcome = afresh(cloud, &mut service, &cluster).await;
    assert!(outcome.is_err() || made == nothing, "a failure must not pass for a deletion");
}

async fn afresh(cloud: &mut dyn Cloud, service: &mut Service, cluster: &FixedCluster) -> Result<Plan, Error> {
    settle(&mut *cloud.load_balancers().await.open(), service, cluster).await
}

fn web(uid: &str) -> Service {
    let mut service = Service::new("default", "web", uid);
    service.ports =
        vec![Port::new(Protocol::Tcp, 80, Some(30080)), Port::new(Protocol::Udp, 53, Some(30053))];
    service
}
