//! One write to the cloud, with the writes that it waits for. A permit never outlasts its route, so that
//! nothing is left over after a kill.

use std::collections::BTreeMap;

use ccm_provider::route::{Found, IpNet, Permit, Route};

use super::rules::Plan;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Action {
    Revoke,
    Delete,
    Create,
    Grant,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ChangeId {
    pub range: IpNet,
    pub action: Action,
    /// The route's table, or the permit's holder.
    pub place: String,
    /// The route's next hop. Empty for a permit.
    next_hop: String,
}

pub struct Change {
    pub object: Object,
    pub waits_for: Vec<ChangeId>,
    /// The UID of the node that needs this change. Nobody needs the removal of a stale route.
    pub node: Option<String>,
}

#[derive(Clone)]
pub enum Object {
    Route(Route),
    Permit(Permit),
}

/// The writes that a plan calls for.
#[derive(Default)]
pub struct Changes(pub BTreeMap<ChangeId, Change>);

impl Changes {
    pub fn of(plan: &Plan) -> Self {
        let mut changes = Self::default();
        let mut deletions = BTreeMap::<_, Vec<_>>::new();
        for Found { route, permit, .. } in &plan.deletions {
            let mut revocations = Vec::new();
            if let Some(permit) = permit {
                revocations.push(changes.add(
                    Action::Revoke,
                    Object::Permit(permit.clone()),
                    Vec::new(),
                    None,
                ));
            }
            let deletion = changes.add(Action::Delete, Object::Route(route.clone()), revocations, None);
            deletions.entry((&route.table, route.destination)).or_default().push(deletion);
        }
        for (uid, node) in &plan.nodes {
            let mut creations = Vec::new();
            for route in &node.creations {
                let in_the_way = deletions.remove(&(&route.table, route.destination)).unwrap_or_default();
                creations.push(changes.add(
                    Action::Create,
                    Object::Route(route.clone()),
                    in_the_way,
                    Some(uid),
                ));
            }
            for permit in &node.permits {
                let its_routes = creations.iter().filter(|id| id.range == permit.range).cloned().collect();
                changes.add(Action::Grant, Object::Permit(permit.clone()), its_routes, Some(uid));
            }
        }
        changes
    }

    fn add(
        &mut self,
        action: Action,
        object: Object,
        waits_for: Vec<ChangeId>,
        node: Option<&String>,
    ) -> ChangeId {
        let id = match &object {
            Object::Route(Route { table, destination, next_hop, .. }) => {
                ChangeId { range: *destination, action, place: table.clone(), next_hop: next_hop.clone() }
            }
            Object::Permit(Permit { holder, range, .. }) => {
                ChangeId { range: *range, action, place: holder.clone(), next_hop: String::new() }
            }
        };
        self.0.insert(id.clone(), Change { object, waits_for, node: node.cloned() });
        id
    }

    pub fn is_waiting(&self, change: &Change) -> bool {
        change.waits_for.iter().any(|id| self.0.contains_key(id))
    }
}

impl Action {
    pub fn is_on_a_route(self) -> bool {
        matches!(self, Self::Create | Self::Delete)
    }

    /// The change, as a phrase that starts with a verb.
    pub fn describe(self, object: &Object) -> String {
        match object {
            Object::Route(route) if self == Self::Create => format!("create {route}"),
            Object::Route(route) => format!("delete {route}"),
            Object::Permit(permit) => permit.change.clone(),
        }
    }
}
