//! The checks that every provider must pass. Implement [`Cloud`] over a test double of the cloud,
//! and call [`run`] from a test. A failed check panics.

pub mod changes;
mod leads;
pub mod load_balancers;
pub mod routes;

use std::{net::IpAddr, sync::Arc};

use ccm_provider::{
    AddressKind, Answer, Detail, Evidence, Instance, Provider, Query, State, async_trait, labels,
};
pub use leads::Leads;

/// A machine that [`Cloud::launch`] made.
#[derive(Clone, Debug)]
pub struct Machine {
    /// The name under which its kubelet registers.
    pub node_name: String,
    /// The providerID that the provider should write.
    pub provider_id: String,
}

/// A cloud that the suite can change. It starts empty.
#[async_trait]
pub trait Cloud: Send {
    /// A provider that sees the cloud as it is now.
    async fn provider(&mut self) -> Arc<dyn Provider>;
    /// Starts a machine with this private IP.
    async fn launch(&mut self, ip: IpAddr) -> Machine;
    /// Powers a machine off.
    async fn stop(&mut self, machine: &Machine);
    /// Ends a machine, in such a way that the cloud still remembers it.
    async fn terminate(&mut self, machine: &Machine);
    /// Removes every trace of a machine.
    async fn forget(&mut self, machine: &Machine);
    /// Makes every call fail from now on.
    async fn break_down(&mut self);
}

/// Runs every check.
pub async fn run(cloud: &mut dyn Cloud) {
    let running = launch_and_match(cloud, [10, 0, 0, 1].into()).await;
    let stopped = launch_and_match(cloud, [10, 0, 0, 10].into()).await;
    let terminated = launch_and_match(cloud, [10, 0, 0, 11].into()).await;
    let forgotten = launch_and_match(cloud, [10, 0, 0, 12].into()).await;
    cloud.stop(&stopped).await;
    cloud.terminate(&terminated).await;
    cloud.forget(&forgotten).await;

    let mut cases = vec![
        (by_id(&running), "running"),
        (by_id(&stopped), "stopped"),
        (by_id(&terminated), "terminated"),
        (by_id(&forgotten), "absent"),
        (by_id(&running), "running"),
        // A providerID is the only evidence once it is set, whatever took the name since.
        (Query::new(&running.node_name).with_provider_id(&forgotten.provider_id), "absent"),
        (Query::new("renamed").with_provider_id(&running.provider_id), "running"),
        (
            Query::new(&running.node_name).with_provider_id("elsewhere:///zone/i-0123456789abcdef0"),
            "not ours",
        ),
        (Query::new(&forgotten.node_name), "absent"),
        // A name is text, never a pattern.
        (Query::new(".*"), "absent"),
        (Query::new("*"), "absent"),
        (Query::new("a(b&c=[d\\"), "absent"),
    ];
    let provider = cloud.provider().await;
    assert_eq!(provider.lookup(&[]).await, []);
    assert_eq!(provider.instance_id("elsewhere:///zone/i-0123456789abcdef0"), None);
    assert_ne!(provider.instance_id(&running.provider_id), provider.instance_id(&stopped.provider_id));
    for case in &cases {
        expect(&*provider, std::slice::from_ref(case)).await;
    }
    expect(&*provider, &cases).await;
    cases.reverse();
    for (query, _) in &mut cases {
        query.detail = Detail::State;
    }
    expect(&*provider, &cases).await;

    let answers = provider.lookup(&[Query::new(&terminated.node_name)]).await;
    assert!(
        matches!(answers[..], [Answer::Absent(_) | Answer::Terminated]),
        "matched a dead machine: {answers:?}"
    );

    cloud.break_down().await;
    let failures =
        [by_id(&running), by_id(&forgotten), Query::new(&running.node_name)].map(|q| (q, "failed"));
    expect(&*cloud.provider().await, &failures).await;
}

/// Launches a machine, and expects it to be found by name, with all that initialization needs, and to be the same
/// by ID.
async fn launch_and_match(cloud: &mut dyn Cloud, ip: IpAddr) -> Machine {
    let machine = cloud.launch(ip).await;
    let provider = cloud.provider().await;
    let mut instance = found(&*provider, Query::new(&machine.node_name)).await;

    assert_eq!(instance.provider_id, machine.provider_id);
    assert_eq!((&instance.state, instance.matched_by), (&State::Running, Evidence::Name));
    assert!(provider.instance_id(&instance.provider_id).is_some(), "the provider disowns its own providerID");
    let primary = instance.addresses.iter().find(|address| address.kind == AddressKind::InternalIP);
    assert_eq!(primary.and_then(|address| address.ip()), Some(ip));
    let extra_values = instance.labels.iter().map(|(_, value)| value);
    for value in
        instance.instance_type.iter().chain(&instance.zone).chain(&instance.region).chain(extra_values)
    {
        assert!(labels::is_valid_value(value), "{value:?} is not a legal label value");
    }

    instance.matched_by = Evidence::ProviderId;
    assert_eq!(found(&*provider, by_id(&machine)).await, instance);
    machine
}

async fn found(provider: &dyn Provider, query: Query) -> Instance {
    match provider.lookup(std::slice::from_ref(&query)).await.as_slice() {
        [Answer::Found(instance)] => (**instance).clone(),
        other => panic!("expected an instance for {query:?}, got {other:?}"),
    }
}

async fn expect(provider: &dyn Provider, cases: &[(Query, &str)]) {
    let queries: Vec<_> = cases.iter().map(|(query, _)| query.clone()).collect();
    let answers = provider.lookup(&queries).await;
    assert_eq!(answers.len(), cases.len(), "each query gets one answer");
    for ((query, expected), answer) in cases.iter().zip(answers) {
        assert_eq!(outline(&answer), *expected, "{query:?} gave {answer:?}");
    }
}

fn by_id(machine: &Machine) -> Query {
    Query::new(&machine.node_name).with_provider_id(&machine.provider_id)
}

/// An answer in a word or two, for tables of expected results: the instance's state, or
/// `terminated`, `absent`, `not ours`, `ambiguous` or `failed`.
pub fn outline(answer: &Answer) -> String {
    match answer {
        Answer::Found(instance) => return instance.state.to_string(),
        Answer::Terminated => "terminated",
        Answer::Absent(_) => "absent",
        Answer::NotOurs => "not ours",
        Answer::Ambiguous(_) => "ambiguous",
        _ => "failed",
    }
    .to_owned()
}
