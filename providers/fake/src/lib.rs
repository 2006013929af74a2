//! A simulated cloud, for kind and for tests. With no configuration every node has a running
//! machine; an inventory file lists machines and their states instead.

mod inventory;
mod load_balancers;
#[cfg(test)]
mod tests;

use std::{
    collections::{HashMap, HashSet},
    sync::{Arc, atomic::Ordering},
};

use ccm_provider::{
    Address, AddressKind, Answer, CheckError, Evidence, Factory, Instance, Provider, Query, Setup,
    SetupError, State, async_trait, load_balancer::LoadBalancers, matching::Matcher,
};
use inventory::{Inventory, Machine, MachineState, Unlisted};

/// The factory for `--cloud-provider=fake`.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Fake;

#[async_trait]
impl Factory for Fake {
    fn name(&self) -> &'static str {
        "fake"
    }

    async fn build(&self, setup: &mut Setup) -> Result<Arc<dyn Provider>, SetupError> {
        setup.declare_needs_no_check();
        Ok(Arc::new(match setup.cloud_config() {
            Some(path) => Inventory::parse(&setup.read(&path)?, &path)?,
            None => Inventory::default(),
        }))
    }
}

#[async_trait]
impl Provider for Inventory {
    fn instance_id(&self, provider_id: &str) -> Option<String> {
        // kind presets kind://<runtime>/<cluster>/<node>.
        let path = provider_id.strip_prefix("fake://").or_else(|| provider_id.strip_prefix("kind://"))?;
        path.rsplit('/').next().map(str::to_owned)
    }

    async fn lookup(&self, queries: &[Query]) -> Vec<Answer> {
        tokio::time::sleep(self.latency()).await;
        let by_id: HashMap<_, _> = self.instances.iter().map(|machine| (machine.id(), machine)).collect();
        let live = Matcher::new(self.instances.iter().filter(|machine| !machine.state.is_gone()));
        let dead = Matcher::new(self.instances.iter().filter(|machine| machine.state.is_gone()));

        let answer = |query: &Query| {
            let id = match query.provider_id.as_deref().map(|provider_id| self.instance_id(provider_id)) {
                Some(None) => return Answer::NotOurs,
                id => id.flatten(),
            };
            if let Some(error) = &self.error {
                return Answer::Failed(error.clone());
            }
            let found = match &id {
                Some(id) => by_id
                    .get(id.as_str())
                    .map(|&machine| (machine, Evidence::ProviderId))
                    .ok_or_else(|| Answer::Absent(format!("ID {id}"))),
                None => self.find_by_name(&live, query),
            };
            match found {
                Ok((machine, evidence)) => self.describe(machine, evidence, query),
                Err(Answer::Absent(_))
                    if self.unlisted == Unlisted::Running && (id.is_some() || dead.find(query).is_err()) =>
                {
                    let evidence = if id.is_some() { Evidence::ProviderId } else { Evidence::Name };
                    let machine =
                        Machine { name: id.unwrap_or(query.node_name.clone()), ..Machine::default() };
                    self.describe(&machine, evidence, query)
                }
                Err(answer) => answer,
            }
        };
        queries.iter().map(answer).collect()
    }

    /// Names the machines that do not run, once. An inventory never changes: a new file makes a new provider.
    async fn changed_instances(&self) -> Result<Vec<String>, String> {
        if let Some(error) = &self.error {
            return Err(error.clone());
        }
        if self.was_polled.swap(true, Ordering::Relaxed) {
            return Ok(Vec::new());
        }
        let changed = self.instances.iter().filter(|machine| machine.state != MachineState::Running);
        Ok(changed.map(|machine| machine.id().to_owned()).collect())
    }

    async fn check(&self) -> Result<(), CheckError> {
        self.error.clone().map_or(Ok(()), |error| Err(CheckError::Failed(error)))
    }

    fn config_warnings(&self, nodes: &mut dyn Iterator<Item = Query>) -> Vec<String> {
        // With `absent`, the node that a misspelt name was meant for gets a Warning of its own.
        if self.unlisted == Unlisted::Absent || self.instances.is_empty() {
            return Vec::new();
        }
        let matcher = Matcher::new(&self.instances);
        let id_of = |query: Query| match &query.provider_id {
            Some(provider_id) => self.instance_id(provider_id),
            None => matcher.find(&query).ok().map(|(machine, _)| machine.id().to_owned()),
        };
        let used: HashSet<_> = nodes.filter_map(id_of).collect();
        let unused = self.instances.iter().filter(|machine| !used.contains(machine.id()));
        let warning = |machine: &Machine| {
            format!(
                "the inventory's instance {:?} is no node's machine, so it has no effect. Check its spelling, \
                 or remove it if its Node was deleted",
                machine.id()
            )
        };
        unused.map(warning).collect()
    }

    fn load_balancers(&self) -> Option<Arc<dyn LoadBalancers>> {
        Some(Arc::new(load_balancers::NodeAddresses))
    }
}

impl Inventory {
    /// Finds a node's machine by name. The matcher passes over one that is off while its node's kubelet reports.
    /// Here a running one would then be made up in its place, though the inventory says that it is off.
    fn find_by_name<'a>(
        &self,
        live: &Matcher<'a, Machine>,
        query: &Query,
    ) -> Result<(&'a Machine, Evidence), Answer> {
        let found = live.find(query);
        if self.unlisted == Unlisted::Absent || !matches!(found, Err(Answer::Absent(_))) {
            return found;
        }
        let mut query = query.clone();
        query.kubelet_reports = false;
        live.find(&query)
    }

    fn describe(&self, machine: &Machine, evidence: Evidence, query: &Query) -> Answer {
        if let Some(error) = &machine.error {
            return Answer::Failed(error.clone());
        }
        let state = match machine.state {
            MachineState::Running => State::Running,
            MachineState::Stopping => State::Stopping,
            MachineState::Terminating => State::Terminating,
            MachineState::Stopped => State::Stopped,
            MachineState::Suspended => State::Suspended,
            MachineState::Unknown => State::Other("in an unknown state".into()),
            MachineState::Terminated => return Answer::Terminated,
            MachineState::Absent => return Answer::Absent(format!("ID {}", machine.id())),
        };
        let provider_id = query.provider_id.clone().unwrap_or_else(|| format!("fake:///{}", machine.id()));
        let mut instance = Instance::new(provider_id, state, evidence);
        instance.addresses = machine.addresses.clone().unwrap_or_else(|| own_addresses(query));
        if instance.addresses.iter().all(|address| address.ip().is_none()) {
            instance.address_problem =
                Some("give its kubelet --node-ip, or list its addresses in the inventory".into());
        }
        instance.instance_type = Some(machine.instance_type.clone().unwrap_or("fake.medium".into()));
        instance.zone = Some(machine.zone.clone().unwrap_or_else(|| self.zone_of(machine.id())));
        instance.region = Some(self.region.clone());
        instance.labels = machine.labels.clone().into_iter().collect();
        instance.is_spot = Some(machine.spot);
        instance.tags = Some(machine.tags.clone().into_iter().collect());
        instance.into()
    }

    /// A made-up zone. Names that differ in their last digit, as kind's workers do, land in different zones.
    fn zone_of(&self, id: &str) -> String {
        let letter = match id.bytes().map(usize::from).sum::<usize>() % 3 {
            0 => 'a',
            1 => 'b',
            _ => 'c',
        };
        format!("{}{letter}", self.region)
    }
}

fn own_addresses(query: &Query) -> Vec<Address> {
    let is_new = |ip: &&_| query.addresses.iter().all(|address| address.ip() != Some(**ip));
    let new_ips = query
        .requested_ips
        .iter()
        .filter(is_new)
        .map(|ip| Address::new(AddressKind::InternalIP, ip.to_string()));
    let mut addresses: Vec<_> = new_ips.chain(query.addresses.iter().cloned()).collect();
    if addresses.iter().all(|address| address.kind != AddressKind::Hostname) {
        addresses.push(Address::new(AddressKind::Hostname, &query.node_name));
    }
    addresses
}
