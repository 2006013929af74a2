//! A provider over the simulated machines, with the faults that real clouds have.

use std::{net::IpAddr, sync::Arc, time::Duration};

use ccm_provider::{
    Address, AddressKind, Answer, Evidence, Factory, Instance, Provider, Query, Setup, SetupError, State,
    async_trait,
    matching::{Candidate, Matcher},
};
use tokio::time::{Instant, sleep};

use super::{
    Simulation, lasts,
    machine::{Ailment, Machine, Power},
    seconds,
    world::World,
};

/// As many as can be looked up while lists fail.
const FEW: usize = 8;

#[async_trait]
impl Factory for Simulation {
    fn name(&self) -> &'static str {
        "simulated"
    }

    async fn build(&self, _: &mut Setup) -> Result<Arc<dyn Provider>, SetupError> {
        Ok(Arc::new(self.clone()))
    }
}

#[async_trait]
impl Provider for Simulation {
    fn instance_id(&self, provider_id: &str) -> Option<String> {
        provider_id.strip_prefix("simulated:///").map(Into::into)
    }

    async fn lookup(&self, queries: &[Query]) -> Vec<Answer> {
        let (answers, delay, panics) = {
            let mut world = self.world();
            let names = queries.iter().map(|query| query.node_name.clone()).collect();
            world.lookups.push((Instant::now(), names));
            (world.answers(queries), world.lookup_time(queries), lasts(world.faults.provider_panics))
        };
        // The answers age on their way.
        sleep(delay).await;
        assert!(!panics, "a simulated bug");
        answers
    }

    async fn changed_instances(&self) -> Result<Vec<String>, String> {
        let changed = self.world().poll();
        sleep(Duration::from_millis(100)).await;
        changed
    }

    fn is_throttled(&self) -> bool {
        lasts(self.world().faults.cloud_throttles)
    }
}

impl World {
    fn poll(&mut self) -> Result<Vec<String>, String> {
        self.counts.polls += 1;
        if lasts(self.faults.cloud_down) || lasts(self.faults.lists_fail) {
            return Err("HTTP 500".into());
        }
        let see = |machine| self.is_visible(machine).then(|| describe(machine, Evidence::ProviderId));
        let seen: Vec<_> = self.machines.iter().map(see).collect();
        // As in a real cloud, a machine's start is old news by the time that its node is there.
        let changed =
            self.polled.iter().zip(&seen).enumerate().filter(|(_, (then, now))| then != now && now.is_some());
        let ids = changed.map(|(id, _)| id.to_string()).collect();
        self.polled = seen;
        Ok(ids)
    }

    fn ailments(&self, queries: &[Query]) -> Vec<Ailment> {
        let is_asked = |machine: &Machine| {
            queries.iter().any(|query| match &query.provider_id {
                Some(id) => *id == machine.provider_id(),
                None => query.node_name == machine.name,
            })
        };
        self.machines
            .iter()
            .filter(|machine| is_asked(machine))
            .filter_map(|machine| machine.ailment())
            .collect()
    }

    fn lookup_time(&mut self, queries: &[Query]) -> Duration {
        let mut time = Duration::from_millis(100) + self.faults.cloud_pace * queries.len().div_ceil(8) as u32;
        if lasts(self.faults.cloud_throttles) {
            time = seconds(30);
        } else if lasts(self.faults.cloud_slow) {
            time = self.up_to(20);
        }
        for ailment in self.ailments(queries) {
            if let Ailment::Slows(count) = ailment {
                time = time.max(seconds(count));
            }
        }
        time
    }

    fn answers(&self, queries: &[Query]) -> Vec<Answer> {
        let needs_list = queries.len() > FEW
            || queries.iter().any(|query| query.provider_id.is_none() && query.system_uuid.is_none());
        if lasts(self.faults.cloud_down)
            || (lasts(self.faults.lists_fail) && needs_list)
            || self.ailments(queries).contains(&Ailment::Poisons)
        {
            return vec![Answer::Failed("HTTP 500".into()); queries.len()];
        }
        let live =
            self.machines.iter().filter(|machine| self.is_visible(machine) && !machine.is_terminated());
        let live: Vec<_> = live.map(|machine| Listed((machine.id.to_string(), machine))).collect();
        let matcher = Matcher::new(&live);
        let answer = |query: &Query| {
            let found = match &query.provider_id {
                Some(id) => {
                    let machine = &self.machines[id.rsplit('/').next().unwrap().parse::<usize>().unwrap()];
                    self.is_visible(machine)
                        .then_some((machine, Evidence::ProviderId))
                        .ok_or(Answer::Absent("its ID".into()))
                }
                None => matcher.find(query).map(|(Listed((_, machine)), evidence)| (*machine, evidence)),
            };
            found.map_or_else(|answer| answer, |(machine, evidence)| describe(machine, evidence))
        };
        queries.iter().map(answer).collect()
    }

    fn is_visible(&self, machine: &Machine) -> bool {
        let is_hidden = machine.in_other_account || machine.hidden.contains(&Instant::now());
        !machine.is_forgotten() && !is_hidden && !lasts(self.faults.wrong_credentials)
    }
}

fn describe(machine: &Machine, evidence: Evidence) -> Answer {
    let state = match machine.power {
        _ if machine.ailment() == Some(Ailment::Fails) => return Answer::Failed("its cell is down".into()),
        Power::Terminated(_) => return Answer::Terminated,
        Power::On if machine.called_stopped_until.is_some_and(lasts) => State::Stopped,
        Power::On => State::Running,
        Power::Stopping(_) => State::Stopping,
        Power::Terminating(_) => State::Terminating,
        Power::Off => State::Stopped,
    };
    let mut instance = Instance::new(machine.provider_id(), state, evidence);
    instance.addresses.push(Address::new(AddressKind::InternalIP, machine.ip()));
    instance.zone = Some(format!("zone-{}", machine.zone));
    instance.changing_labels.push(("simulated/host".into(), machine.host.map(Into::into)));
    instance.into()
}

struct Listed<'a>((String, &'a Machine));

impl Candidate for Listed<'_> {
    fn id(&self) -> &str {
        &self.0.0
    }

    fn name(&self) -> &str {
        &self.0.1.name
    }

    fn ips(&self) -> Vec<IpAddr> {
        vec![self.0.1.ip().parse().unwrap()]
    }

    fn is_off(&self) -> bool {
        self.0.1.power != Power::On
    }
}
