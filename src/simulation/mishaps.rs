//! What happens at random in a history. What is left out are the assumptions listed in docs/safety.md.

use serde_json::json;
use tokio::time::Instant;

use super::{
    lasts,
    machine::{Ailment, Kubelet, Machine, Power},
    seconds,
    world::{NODES, World},
};

const ZONES: usize = 3;
const AILMENTS: [Ailment; 8] = [
    Ailment::Fails,
    Ailment::Poisons,
    Ailment::Slows(8),
    Ailment::Slows(100),
    Ailment::WritesRefused,
    Ailment::WritesTake(3),
    Ailment::WritesTake(10),
    Ailment::TaintsRestored,
];

impl World {
    /// Something happens to a node just before the controller's write to it lands.
    pub fn race(&mut self, name: &str) {
        let Some(node) = self.node(name) else { return };
        let owner = self.owner(&node).id;
        let is_newest = self.machines[owner + 1..].iter().all(|later| later.name != name);
        if self.random.bool() || !is_newest || name.contains('.') || !self.may_disturb(&self.machines[owner])
        {
            let taint = json!({"key": format!("foreign-{}", self.next_number()), "effect": "NoSchedule"});
            return self.edit_node(name, |node| node["spec"]["taints"].as_array_mut().unwrap().push(taint));
        }
        // Another machine takes the name, and either takes the Node over or registers its own.
        let takes_over =
            self.machines[owner].is_terminated() && node.provider_id.is_some() && self.random.bool();
        self.terminate(owner);
        if !takes_over {
            self.store(&format!("{NODES}/{name}"), None);
        }
        let machine = self.launch_somewhere(name);
        machine.booting_until = Instant::now();
        let successor = machine.id;
        self.heartbeat(successor);
    }

    /// A machine that is visible at once, and whose kubelet is set up in any of the usual ways.
    pub fn join_plainly(&mut self) -> Option<&mut Machine> {
        let is_free = |name: &String| {
            self.machines.iter().all(|machine| machine.name != *name || machine.is_terminated())
        };
        let names: Vec<_> = (0..20).map(|number| format!("node-{number}")).filter(is_free).collect();
        let name = self.random.choice(names)?;
        if self.node(&name).is_some() {
            self.store(&format!("{NODES}/{name}"), None);
        }
        let kind = self.random.u8(..8);
        let kubelet = Kubelet {
            presets_provider_id: kind < 3,
            reports_system_uuid: self.random.bool(),
            has_node_ip: self.random.bool(),
            omits_taint: kind == 3,
            is_in_other_pool: self.random.u8(..8) == 0,
        };
        let machine = self.launch_somewhere(&name);
        machine.kubelet = kubelet;
        Some(machine)
    }

    pub fn join(&mut self) {
        let kind = self.random.u8(..8);
        let late_by = self.up_to(90);
        let slow_by = self.up_to(60);
        let machine = match self.free_lookalike_name() {
            Some(name) if kind == 0 => self.launch_somewhere(&name),
            _ => match self.join_plainly() {
                Some(machine) => machine,
                None => return,
            },
        };
        machine.booting_until += slow_by;
        if kind == 1 {
            machine.in_other_account = true;
            machine.kubelet = Kubelet { presets_provider_id: true, ..Kubelet::default() };
        }
        if kind < 4 {
            machine.hidden.end += late_by;
            machine.has_flickered = true;
        }
    }

    /// The first machine's name in another domain, which matches that machine until its own shows up.
    fn free_lookalike_name(&self) -> Option<String> {
        let first = &self.machines[0];
        let name = format!("{}.example", first.name);
        let is_held = !first.is_terminated() && self.node_of(first)?.provider_id.is_some();
        (is_held && self.machines.iter().all(|machine| machine.name != name)).then_some(name)
    }

    pub fn join_slowly(&mut self) {
        self.faults.writes_crawl = Instant::now() + seconds(5);
        self.join();
    }

    pub fn disturb_a_machine(&mut self) {
        let Some(index) = self.random.choice(self.live_machines()) else { return };
        let is_marked = self.node_of(&self.machines[index]).is_some_and(|node| node.alive_while_absent);
        let now = Instant::now();
        let may_disturb = self.may_disturb(&self.machines[index]);
        let kind = self.random.u8(..12);
        let long = self.up_to(150);
        let short = self.up_to(11);
        let ailment = self.any_ailment();
        let machine = &mut self.machines[index];
        match kind {
            _ if machine.in_other_account && is_marked => machine.cut_off_until = now + long,
            _ if !may_disturb => {}
            _ if matches!(machine.power, Power::Terminating(_)) => {}
            9 if machine.power == Power::On => machine.power = Power::Stopping(now + long / 4),
            10 if machine.power == Power::On => machine.power = Power::Terminating(now + long / 4),
            11 if machine.power == Power::On && !lasts(machine.cut_off_until) => {
                machine.called_stopped_until = Some(now + long);
            }
            0 if machine.power == Power::On => machine.stop(),
            0 => machine.power = Power::On,
            1 | 2 => self.terminate(index),
            3 | 4 => machine.cut_off_until = now + long,
            5 | 6 => machine.ailment = Some((ailment, now + long)),
            _ if !machine.has_flickered => (machine.hidden, machine.has_flickered) = (now..now + short, true),
            _ => {}
        }
    }

    /// Terminates one zone's machines together, or all that there are.
    pub fn scale_down(&mut self) {
        let zone = self.random.bool().then(|| self.random.usize(..ZONES));
        for index in self.live_machines() {
            let machine = &self.machines[index];
            if self.may_disturb(machine) && zone.is_none_or(|zone| machine.zone == zone) {
                self.terminate(index);
            }
        }
    }

    /// A zone of several nodes drops out of the cloud's replies, and its kubelets fall silent.
    pub fn hide_a_zone(&mut self) {
        let zone = self.random.usize(..ZONES);
        let until = Instant::now() + seconds(60) + self.up_to(60);
        let is_there = |machine: &&Machine| {
            machine.zone == zone && !machine.is_terminated() && !machine.in_other_account
        };
        let machines: Vec<_> = self.machines.iter().filter(is_there).collect();
        let is_settled = |machine: &&Machine| {
            let node = self.node_of(machine).filter(|node| self.is_ours(node) && node.provider_id.is_some());
            node.is_some_and(|node| !node.is_uninitialized()) && self.may_disturb(machine)
        };
        // One that is being terminated may lose its Node, and leave another alone in the zone.
        let lasting = machines.iter().filter(|machine| !matches!(machine.power, Power::Terminating(_)));
        if lasting.count() < 2
            || !machines.iter().all(is_settled)
            || lasts(self.faults.zone_hidden.1 + seconds(60))
        {
            return;
        }
        for index in machines.iter().map(|machine| machine.id).collect::<Vec<_>>() {
            let machine = &mut self.machines[index];
            (machine.hidden, machine.cut_off_until, machine.has_flickered) =
                (Instant::now()..until, until, true);
        }
        self.faults.zone_hidden = (zone, until);
    }

    pub fn start_a_fault(&mut self) {
        let kind = self.random.u8(..12);
        let long = Instant::now() + self.up_to(90);
        let short = Instant::now() + self.up_to(30);
        let faults = &mut self.faults;
        match kind {
            0 => faults.api_down = short,
            1 => faults.api_slow = long,
            2 => faults.api_flaky = long,
            3 => faults.api_throttles = long,
            4 | 5 => faults.races = long,
            6 => faults.cloud_down = short,
            7 => faults.cloud_slow = long,
            8 => faults.lists_fail = long,
            9 => faults.nodes_blocked = (self.leader.unwrap_or_default(), long),
            10 => self.storage.compact(),
            _ => faults.wrong_credentials = long,
        }
    }

    /// Some machines ail until this time, old and new. Others join, stop and end at the same moment.
    pub fn start_a_confined_fault(&mut self, until: Instant) {
        for index in self.live_machines() {
            let kind = self.random.u8(..6);
            let ailment = self.any_ailment();
            let machine = &mut self.machines[index];
            if machine.in_other_account {
                continue;
            }
            machine.ailment = (kind < 2).then_some((ailment, until));
            match kind {
                0 | 2 => machine.stop(),
                3 => self.terminate(index),
                _ => {}
            }
        }
        for _ in 0..self.random.usize(2..12) {
            let ailment = self.random.bool().then(|| (self.any_ailment(), until));
            if let Some(machine) = self.join_plainly() {
                machine.ailment = ailment;
            }
        }
    }

    fn any_ailment(&mut self) -> Ailment {
        self.random.choice(AILMENTS).unwrap()
    }

    fn launch_somewhere(&mut self, name: &str) -> &mut Machine {
        let (hidden, until) = self.faults.zone_hidden;
        let zones = (0..ZONES).filter(|&zone| zone != hidden || !lasts(until + seconds(20)));
        let zone = self.random.choice(Vec::from_iter(zones)).unwrap();
        let machine = self.launch(name);
        machine.zone = zone;
        machine
    }

    fn terminate(&mut self, index: usize) {
        if self.random.bool() { self.machines[index].terminate() } else { self.machines[index].forget() }
    }

    /// Those that have a Node of their own.
    fn live_machines(&self) -> Vec<usize> {
        let is_live = |machine: &&Machine| !machine.is_terminated() && self.node_of(machine).is_some();
        self.machines.iter().filter(is_live).map(|machine| machine.id).collect()
    }

    /// An instance that is not listed, or wrongly called stopped, is assumed to have a kubelet that is still reporting, and one
    /// that a lookalike matches is assumed to keep its Node.
    fn may_disturb(&self, machine: &Machine) -> bool {
        let is_matched = |other: &Machine| self.node_of(other).is_some_and(|node| node.provider_id.is_some());
        let lookalike = self.machines.iter().find(|other| other.name == format!("{}.example", machine.name));
        !machine.in_other_account
            && !machine.called_stopped_until.is_some_and(|until| lasts(until + seconds(80)))
            && !lasts(machine.hidden.end + seconds(20))
            && lookalike.is_none_or(is_matched)
    }
}
