use std::{collections::BTreeSet, net::IpAddr, path::Path};

use ccm_conformance::{Cloud, outline};
use serde_json::{Value, json};

use super::*;

fn parse(text: &str) -> Result<Inventory, SetupError> {
    Inventory::parse(text, Path::new("inventory.yaml"))
}

struct InventoryFile(Value);

impl InventoryFile {
    fn set_state(&mut self, machine: &ccm_conformance::Machine, state: &str) {
        let instances = self.0["instances"].as_array_mut().unwrap();
        instances.iter_mut().find(|entry| entry["name"] == machine.node_name).unwrap()["state"] =
            state.into();
    }
}

#[async_trait]
impl Cloud for InventoryFile {
    async fn provider(&mut self) -> Arc<dyn Provider> {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, self.0.to_string()).unwrap();
        Fake.build(&mut Setup::new(Some(file.path().into()))).await.unwrap()
    }
    async fn launch(&mut self, ip: IpAddr) -> ccm_conformance::Machine {
        let name = format!("node-{ip}").replace('.', "-");
        let entry = json!({"name": name, "addresses": [{"type": "InternalIP", "address": ip}]});
        self.0["instances"].as_array_mut().unwrap().push(entry);
        ccm_conformance::Machine { provider_id: format!("fake:///{name}"), node_name: name }
    }
    async fn stop(&mut self, machine: &ccm_conformance::Machine) {
        self.set_state(machine, "stopped");
    }
    async fn terminate(&mut self, machine: &ccm_conformance::Machine) {
        self.set_state(machine, "terminated");
    }
    async fn forget(&mut self, machine: &ccm_conformance::Machine) {
        self.set_state(machine, "absent");
    }
    async fn break_down(&mut self) {
        self.0["error"] = "outage".into();
    }
}

#[tokio::test]
async fn conforms() {
    ccm_conformance::run(&mut InventoryFile(json!({"unlisted": "absent", "instances": []}))).await;
    ccm_conformance::changes::run(&mut InventoryFile(json!({"unlisted": "absent", "instances": []}))).await;
}

#[tokio::test]
async fn kind_nodes_need_no_inventory_and_spread_over_zones() {
    let queries = ["kind-worker2", "kind-worker3", "kind-worker4"].map(|name| {
        let mut query = Query::new(name).with_provider_id(format!("kind://docker/kind/{name}"));
        query.requested_ips = vec![[172, 18, 0, 3].into()];
        query
    });
    let mut zones = BTreeSet::new();
    for (query, answer) in queries.iter().zip(Inventory::default().lookup(&queries).await) {
        let Answer::Found(instance) = answer else { panic!("{answer:?}") };
        let expected = [
            Address::new(AddressKind::InternalIP, "172.18.0.3"),
            Address::new(AddressKind::Hostname, &query.node_name),
        ];
        assert_eq!(instance.addresses, expected);
        assert_eq!(Some(instance.provider_id), query.provider_id);
        zones.insert(instance.zone.unwrap());
    }
    assert_eq!(Vec::from_iter(zones), ["fake-1a", "fake-1b", "fake-1c"]);
}

#[tokio::test]
async fn a_listed_machine_overrides_the_default_of_running() {
    let inventory = parse("instances: [{name: a, state: terminated}, {name: b, error: boom}]").unwrap();
    let queries = [
        Query::new("a").with_provider_id("kind://docker/kind/a"),
        Query::new("a"),
        Query::new("b"),
        Query::new("c"),
    ];
    let outlines: Vec<_> = inventory.lookup(&queries).await.iter().map(outline).collect();
    assert_eq!(outlines, ["terminated", "absent", "failed", "running"]);
}

#[test]
fn mistakes_are_named_together() {
    let text =
        "instances: [{name: a, zone: 'no good'}, {name: a, addresses: [{type: InternalIP, address: x}]}]";
    let Err(SetupError::Invalid(problems)) = parse(text) else { panic!("accepted") };
    assert_eq!(problems.len(), 3, "{problems:?}");
    let typo = parse("instances:\n  - name: a\n    state: stoped\n").unwrap_err().to_string();
    assert!(typo.contains("inventory.yaml") && typo.contains("stoped") && typo.contains("line 3"), "{typo}");
    assert!(parse("").unwrap_err().to_string().contains("empty"));
}

#[test]
fn an_instance_that_is_no_nodes_machine_is_warned_of() {
    let listed = "instances: [{name: a}, {name: b, state: terminated}, {name: wroker, state: stopped}]";
    let nodes = || {
        let preset = |name| Query::new(name).with_provider_id(format!("kind://docker/kind/{name}"));
        [Query::new("a"), preset("b"), preset("worker")].into_iter()
    };
    let warnings = parse(listed).unwrap().config_warnings(&mut nodes());
    assert!(matches!(&*warnings, [only] if only.contains("\"wroker\"")), "{warnings:?}");
    let whole_fleet = parse(&format!("unlisted: absent\n{listed}")).unwrap();
    assert_eq!(whole_fleet.config_warnings(&mut nodes()), [""; 0]);
}

#[tokio::test]
async fn an_entry_that_is_stopped_counts_while_its_kubelet_reports() {
    let inventory = parse("instances: [{name: a, state: stopped}]").unwrap();
    let mut query = Query::new("a");
    query.kubelet_reports = true;
    let [Answer::Found(instance)] = &inventory.lookup(&[query]).await[..] else { panic!() };
    assert_eq!(instance.state, State::Stopped);
}
