//! From a survey to a plan. Every decision about routes is made here, with no call and no clock.

use std::collections::{BTreeMap, HashMap};

use ccm_provider::route::{Found, Hop, IpNet, Permit, Route, Survey, Target};

use super::view::View;

#[derive(Debug, Default, PartialEq)]
pub struct Plan {
    pub deletions: Vec<Found>,
    /// The routes that are somebody else's, each in words.
    pub foreign: Vec<String>,
    /// The plan for each node of ours that has a range, by UID.
    pub nodes: BTreeMap<String, NodePlan>,
}

#[derive(Debug, Default, PartialEq)]
pub struct NodePlan {
    pub creations: Vec<Route>,
    pub permits: Vec<Permit>,
    /// Why the node's pods will be out of reach, even after these changes.
    pub problem: Option<String>,
}

#[derive(PartialEq)]
enum Decision {
    Keep,
    Delete,
    Foreign,
}

pub fn decide(view: &View, survey: &Survey) -> Plan {
    let mut hops = HashMap::<IpNet, Vec<&Hop>>::new();
    for hop in &survey.hops {
        hops.entry(hop.destination).or_default().push(hop);
    }
    let hops_to = |destination| hops.get(&destination).map(Vec::as_slice).unwrap_or_default();

    let mut plan = Plan::default();
    let mut kept = HashMap::<_, Vec<&Found>>::new();
    for found in &survey.routes {
        let Route { table, destination, .. } = &found.route;
        let decision = decide_route(found, hops_to(*destination), view);
        if decision == Decision::Delete {
            plan.deletions.push(found.clone());
            continue;
        }
        if decision == Decision::Foreign {
            plan.foreign.push(describe(found));
        }
        kept.entry((table, *destination)).or_default().push(found);
    }

    for hop in &survey.hops {
        let is_inside = view.cluster.contains(&hop.destination);
        let is_contested = hops_to(hop.destination).len() > 1 || view.reserved.contains(&hop.destination);
        let obstacle = if !is_inside {
            Some("it is not wholly inside --cluster-cidr")
        } else if is_contested {
            Some("another node has the same range")
        } else {
            None
        };
        let node = plan.nodes.entry(hop.node.clone()).or_default();
        let mut has_a_route = false;
        for table in &survey.tables {
            let present = kept.get(&(table, hop.destination)).map(Vec::as_slice).unwrap_or_default();
            match needed_route(hop, table, present, obstacle) {
                Ok(route) => {
                    node.creations.extend(route);
                    has_a_route = true;
                }
                Err(why) => node.problem = Some(format!("cannot route {}: {why}", hop.destination)),
            }
        }
        if has_a_route && is_inside {
            node.permits.extend(hop.missing_permit.clone());
        }
    }
    plan
}

/// What to do with a route. `owners` are the hops of the nodes that have its destination as their range.
fn decide_route(found: &Found, owners: &[&Hop], view: &View) -> Decision {
    let destination = &found.route.destination;
    let is_in_doubt = owners.iter().any(|hop| hop.next_hop.is_err());
    if view.reserved.contains(destination) || owners.iter().any(|hop| serves(found, hop)) {
        Decision::Keep
    } else if !view.cluster.contains(destination) || !matches!(found.target, Target::Dead | Target::Node(_)) {
        Decision::Foreign
    } else if is_in_doubt {
        Decision::Keep
    } else {
        Decision::Delete
    }
}

/// Whether the route leads to this node. Where the cloud does not say what the node's next hop is, any route to its
/// machine will do.
fn serves(found: &Found, hop: &Hop) -> bool {
    match &hop.next_hop {
        Ok(next_hop) => found.route.next_hop == *next_hop,
        Err(_) => found.target == Target::Node(hop.node.clone()),
    }
}

/// The route to create, or `None` if the table has it. A rival route is an error, since Neutron would take a second
/// route to one range, and split the traffic.
fn needed_route(
    hop: &Hop,
    table: &str,
    present: &[&Found],
    obstacle: Option<&str>,
) -> Result<Option<Route>, String> {
    let rival = present.iter().find(|found| !serves(found, hop));
    if rival.is_none() && !present.is_empty() {
        return Ok(None);
    }
    if let Some(obstacle) = obstacle {
        return Err(obstacle.into());
    }
    let next_hop = hop.next_hop.clone()?;
    match rival {
        Some(rival) => Err(format!(
            "{}. It is not ours to delete. Find out what it serves, since the pods' range may overlap another network's",
            describe(rival)
        )),
        None => Ok(Some(Route::new(table, hop.destination, next_hop))),
    }
}

fn describe(found: &Found) -> String {
    match &found.target {
        Target::Foreign(what) => format!("{} leads to {what}", found.route),
        _ => format!("{} is outside --cluster-cidr", found.route),
    }
}

impl Plan {
    /// The writes that take stale routes away, each as a phrase that starts with a verb.
    pub fn removals(&self) -> Vec<String> {
        let phrases = |found: &Found| {
            let revocation = found.permit.iter().map(|permit| permit.change.clone());
            revocation.chain([format!("delete {}", found.route)]).collect::<Vec<_>>()
        };
        self.deletions.iter().flat_map(phrases).collect()
    }
}

impl NodePlan {
    pub fn changes(&self) -> Vec<String> {
        let creations = self.creations.iter().map(|route| format!("create {route}"));
        creations.chain(self.permits.iter().map(|permit| permit.change.clone())).collect()
    }
}

#[cfg(test)]
mod tests {
    use ccm_provider::route::{Cluster, Node};

    use super::*;

    const RANGE: &str = "10.244.1.0/24";

    fn hop(node: &str, range: &str, next_hop: Result<&str, &str>) -> Hop {
        let node = Node::new(node.into(), String::new(), Vec::new(), Vec::new());
        Hop::new(&node, range.parse().unwrap(), next_hop.map(Into::into).map_err(Into::into))
    }

    fn found(range: &str, next_hop: &str, target: Target) -> Found {
        Found::new(Route::new("t", range.parse().unwrap(), next_hop), target)
    }

    /// How many routes are deleted, reported and created, and how many nodes have a problem.
    fn outcome(hops: &[Hop], routes: &[Found]) -> [usize; 4] {
        let cluster = Cluster::new(vec!["10.244.0.0/16".parse().unwrap()], Vec::new());
        let view = View { cluster, reserved: ["10.244.9.0/24".parse().unwrap()].into() };
        let mut survey = Survey::default();
        (survey.tables, survey.hops, survey.routes) = (vec!["t".into()], hops.into(), routes.into());
        let Plan { deletions, foreign, nodes } = decide(&view, &survey);
        let creations = nodes.values().map(|node| node.creations.len()).sum();
        [
            deletions.len(),
            foreign.len(),
            creations,
            nodes.values().filter(|node| node.problem.is_some()).count(),
        ]
    }

    #[test]
    fn a_route_is_deleted_only_inside_the_range_and_if_it_is_dead_or_ours() {
        let ours = || Target::Node("a".into());
        let foreign = || Target::Foreign("a VPN".into());
        for (range, target, expected) in [
            (RANGE, Target::Dead, [1, 0, 0, 0]),
            (RANGE, ours(), [1, 0, 0, 0]),
            (RANGE, foreign(), [0, 1, 0, 0]),
            ("10.244.0.0/15", Target::Dead, [0, 1, 0, 0]),
            ("10.245.0.0/24", ours(), [0, 1, 0, 0]),
            ("10.244.9.0/24", Target::Dead, [0, 0, 0, 0]),
        ] {
            assert_eq!(outcome(&[], &[found(range, "x", target.clone())]), expected, "{range} {target:?}");
        }
    }

    #[test]
    fn a_nodes_range_gets_exactly_one_next_hop() {
        let right = found(RANGE, "a", Target::Node("a".into()));
        let dead = found(RANGE, "x", Target::Dead);
        let foreign = found(RANGE, "x", Target::Foreign("a VPN".into()));
        for (routes, expected) in [
            (vec![], [0, 0, 1, 0]),
            (vec![right.clone()], [0, 0, 0, 0]),
            (vec![dead.clone()], [1, 0, 1, 0]),
            (vec![dead, right.clone()], [1, 0, 0, 0]),
            (vec![foreign.clone()], [0, 1, 0, 1]),
            (vec![foreign, right], [0, 1, 0, 1]),
        ] {
            assert_eq!(outcome(&[hop("a", RANGE, Ok("a"))], &routes), expected, "{routes:?}");
        }
    }

    #[test]
    fn a_range_that_is_not_wholly_inside_the_cluster_gets_no_route_and_keeps_one_that_it_has() {
        for range in ["0.0.0.0/0", "10.244.0.0/15", "10.245.0.0/24", "fd00::/64"] {
            let hops = [hop("a", range, Ok("a"))];
            assert_eq!(outcome(&hops, &[]), [0, 0, 0, 1], "{range}");
            assert_eq!(outcome(&hops, &[found(range, "a", Target::Node("a".into()))]), [0; 4], "{range}");
        }
    }

    #[test]
    fn doubt_changes_nothing() {
        let unknown = [hop("a", RANGE, Err("no port"))];
        let right = [found(RANGE, "a", Target::Node("a".into()))];
        assert_eq!(outcome(&unknown, &right), [0, 0, 0, 0]);
        assert_eq!(outcome(&unknown, &[found(RANGE, "a", Target::Dead)]), [0, 0, 0, 1]);
        let twins = [hop("a", RANGE, Ok("a")), hop("b", RANGE, Ok("b"))];
        assert_eq!([outcome(&twins, &[]), outcome(&twins, &right)], [[0, 0, 0, 2], [0, 0, 0, 1]]);
        assert_eq!(outcome(&[hop("a", "10.244.9.0/24", Ok("a"))], &[]), [0, 0, 0, 1]);
    }
}
