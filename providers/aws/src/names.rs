//! Matches nodes by name, among the instances that are this cluster's.

use std::collections::HashMap;

use ccm_provider::{
    Answer, Evidence, Query,
    matching::{Candidate, Matcher},
};

use crate::{
    identity::host_of,
    machine::{Machine, NamedMachine},
    scope::{Scope, ScopeFinder},
};

pub struct Names<'a> {
    /// Live instances, by the first label of each of their names.
    by_host: HashMap<String, Vec<NamedMachine<'a>>>,
    scope: &'a Scope,
    /// The instance that this process runs on. As upstream, it needs no cluster tag.
    own_id: Option<String>,
}

impl<'a> Names<'a> {
    pub async fn new(
        machines: impl Iterator<Item = &'a Machine>,
        scope: &'a Scope,
        finder: &ScopeFinder,
    ) -> Self {
        let mut by_host = HashMap::<_, Vec<_>>::new();
        for named in machines.filter(|machine| machine.state.is_some()).flat_map(Machine::names) {
            by_host.entry(host_of(named.name()).to_ascii_lowercase()).or_default().push(named);
        }
        let has_untagged = by_host.values().flatten().any(|named| is_untagged_outsider(named.machine, scope));
        let own_id = if has_untagged { finder.own_id().await.ok() } else { None };
        Self { by_host, scope, own_id }
    }

    pub fn find(&self, query: &Query) -> Result<(&'a Machine, Evidence), Answer> {
        let namesakes = self.by_host.get(host_of(&query.node_name)).into_iter().flatten().copied();
        let (mut members, outsiders): (Vec<_>, Vec<_>) =
            namesakes.partition(|named| self.scope.contains(named.machine));
        if members.is_empty() {
            members.extend(outsiders.iter().filter(|named| self.is_own(named.machine)));
        }

        // On EC2 the system UUID is not the instance's ID.
        let mut query = query.clone();
        query.system_uuid = None;
        match Matcher::new(&members).find(&query) {
            Ok((named, evidence)) => Ok((named.machine, evidence)),
            Err(Answer::Absent(tried)) => {
                let outsider = outsiders.iter().map(Candidate::id).min();
                let hint = outsider.map(|id| format!("; {id} has the name, but is not one of those"));
                Err(Answer::Absent(format!(
                    "{tried}, among instances {}{}",
                    self.scope,
                    hint.unwrap_or_default()
                )))
            }
            Err(other) => Err(other),
        }
    }

    fn is_own(&self, machine: &Machine) -> bool {
        self.own_id.as_ref() == Some(&machine.id) && is_untagged_outsider(machine, self.scope)
    }
}

/// Whether a machine is outside the scope and has no cluster's tag. A host that has another cluster's tag runs this
/// control plane for us, and is none of our nodes.
fn is_untagged_outsider(machine: &Machine, scope: &Scope) -> bool {
    machine.clusters.is_empty() && !scope.contains(machine)
}
