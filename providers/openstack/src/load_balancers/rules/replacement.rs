//! Prepares what replaces a listener or a pool, whose protocols cannot be changed. The old one works meanwhile.
//!
//! A pool is filled beside the old one. Two listeners cannot share a port, so the new one's settings are first
//! tried on another port, switched off.

use std::collections::HashSet;

use ccm_provider::load_balancer::Part;
use serde_json::json;

use super::{Facts, pools, wanted_ports::WantedPort};
use crate::load_balancers::{
    change::{Change, OctaviaAction},
    objects::{ACTIVE, Listener, LoadBalancer, Pool},
    requests::Kind,
};

/// A Service's spare pools and trial listeners, and which of them some port needs.
pub struct Spares<'a> {
    facts: Facts<'a>,
    balancer: &'a LoadBalancer,
    needed: HashSet<&'a str>,
    has_planned_a_trial: bool,
}

/// How far a port's next pool is.
pub enum SparePool<'a> {
    Missing,
    Unready,
    /// The pool has members, and they all have the port's node port.
    Ready(&'a Pool),
}

impl<'a> Spares<'a> {
    pub fn new(facts: Facts<'a>, balancer: &'a LoadBalancer) -> Self {
        Self { facts, balancer, needed: HashSet::new(), has_planned_a_trial: false }
    }

    /// Finds the spare pool that is for this port, and adds the changes that it needs.
    pub fn take_pool(&mut self, wanted_port: &WantedPort, changes: &mut Vec<Change>) -> SparePool<'a> {
        let observation = self.facts.observation;
        for pool in observation.spare_pools() {
            if pool.protocol != wanted_port.pool.kind || self.needed.contains(pool.id.as_str()) {
                continue;
            }
            let Some(members) = observation.members_of(pool) else {
                self.needed.insert(&pool.id);
                return SparePool::Unready;
            };
            let leads_there = members.ports.keys().all(|&(port, _)| Some(port) == wanted_port.port.node_port);
            let is_empty = members.hosts.is_empty();
            if !leads_there || (is_empty && pool.name != wanted_port.pool.name()) {
                continue;
            }
            self.needed.insert(&pool.id);
            changes.extend(pools::member_changes(self.facts, pool, wanted_port));
            changes.extend(pools::changes(self.facts, pool, wanted_port));
            let is_ready = !is_empty && pool.provisioning_status == ACTIVE && members.failed.is_empty();
            return if is_ready { SparePool::Ready(pool) } else { SparePool::Unready };
        }
        SparePool::Missing
    }

    /// Returns the port's next pool once it is ready, and until then adds the changes that make it so.
    pub fn prepare_pool(&mut self, wanted_port: &WantedPort, changes: &mut Vec<Change>) -> Option<&'a Pool> {
        match self.take_pool(wanted_port, changes) {
            SparePool::Ready(pool) => return Some(pool),
            SparePool::Missing => changes.push(pools::creation(self.facts, self.balancer, None, wanted_port)),
            SparePool::Unready => {}
        }
        None
    }

    /// Whether Octavia has made a listener of this port's protocol and certificate. If not, adds the change that
    /// asks for one.
    pub fn try_listener(&mut self, wanted_port: &WantedPort, changes: &mut Vec<Change>) -> bool {
        let Facts { service, observation, .. } = self.facts;
        let mut body = wanted_port.listener.minimal();
        let certificate = body.get("default_tls_container_ref").and_then(|value| value.as_str());
        let is_proof = |trial: &&Listener| {
            let is_alike = trial.protocol == wanted_port.listener.kind && trial.certificate() == certificate;
            is_alike && trial.provisioning_status == ACTIVE
        };
        if let Some(trial) = observation.trial_listeners().find(is_proof) {
            self.needed.insert(&trial.id);
            return true;
        }
        // A trial that proves nothing goes first, so that failed ones do not pile up.
        if self.has_planned_a_trial || observation.trial_listeners().next().is_some() {
            return false;
        }
        let mut taken: HashSet<_> =
            observation.listeners.iter().map(|listener| listener.protocol_port).collect();
        taken.extend(service.ports.iter().map(|port| port.port));
        let free_port = (1..=u16::MAX).rev().find(|port| !taken.contains(port));
        if let Some(fields) = body.as_object_mut() {
            fields.insert("name".into(), json!(observation.names.trial()));
            fields.insert("loadbalancer_id".into(), json!(self.balancer.id));
            fields.insert("protocol_port".into(), json!(free_port));
            fields.insert("admin_state_up".into(), json!(false));
        }
        let summary = format!("try out a listener for {}", wanted_port.listener.kind);
        let action = OctaviaAction::CreateListener(Kind::Listener.create(&json!({"listener": body})));
        changes.push(Change::new(Part::Ports.id(&summary), summary.clone(), action));
        self.has_planned_a_trial = true;
        false
    }

    pub fn unneeded_pools(&self) -> impl Iterator<Item = &'a Pool> {
        self.facts.observation.spare_pools().filter(|pool| !self.needed.contains(pool.id.as_str()))
    }

    pub fn unneeded_trials(&self) -> impl Iterator<Item = &'a Listener> {
        self.facts.observation.trial_listeners().filter(|trial| !self.needed.contains(trial.id.as_str()))
    }
}
