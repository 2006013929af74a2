//! A provider over the simulated machines, with the faults that real clouds have.

use std::{net::IpAddr, sync::Arc, time::Duration};

use ccm_provider::{
    Address, AddressKind, Answer, Evidence, Factory, Instance, Provider, Query, Setup, SetupError, State,
    async_trait,
    matching::{Candidate, Matcher},
};
use tokio::time::{Instant, sleep};

use super::{
    Simulation,
    world::{Machine, Power, World, lasts},
};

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
        let (answers, delay) = {
            let mut world = self.world();
            world
                .lookups
                .push((Instant::now(), queries.iter().map(|query| query.node_name.clone()).collect()));
            let delay =
                if lasts(world.faults.cloud_slow) { world.up_to(20) } else { Duration::from_millis(100) };
            (queries.iter().map(|query| world.answer_query(query)).collect(), delay)
        };
        // The answers age on their way.
        sleep(delay).await;
        answers
    }
}

impl World {
    fn answer_query(&self, query: &Query) -> Answer {
        if lasts(self.faults.cloud_down) {
            return Answer::Failed("throttled".into());
        }
        let is_visible = |machine: &&Machine| {
            let is_forgotten = matches!(machine.power, Power::Terminated(until) if !lasts(until));
            let is_hidden = machine.in_other_account || machine.hidden.contains(&Instant::now());
            !is_forgotten && !is_hidden && !lasts(self.faults.wrong_credentials)
        };
        let mut visible = self.machines.iter().filter(is_visible);
        let found = match &query.provider_id {
            Some(id) => {
                let machine = visible.find(|machine| machine.provider_id() == *id);
                machine.map(|machine| (machine, Evidence::ProviderId)).ok_or(Answer::Absent("its ID".into()))
            }
            None => {
                let live: Vec<_> = visible
                    .filter(|machine| !machine.is_terminated())
                    .map(|m| (m.id.to_string(), m))
                    .map(Listed)
                    .collect();
                Matcher::new(&live).find(query).map(|(Listed((_, machine)), evidence)| (*machine, evidence))
            }
        };
        let (machine, evidence, state) = match found {
            Err(answer) => return answer,
            Ok((machine, _)) if lasts(machine.failing_until) => {
                return Answer::Failed("the list broke off".into());
            }
            Ok((machine, _)) if machine.is_terminated() => return Answer::Terminated,
            Ok((machine, evidence)) => {
                (machine, evidence, if machine.power == Power::On { State::Running } else { State::Stopped })
            }
        };
        let mut instance = Instance::new(machine.provider_id(), state, evidence);
        instance.addresses.push(Address::new(AddressKind::InternalIP, machine.ip()));
        instance.zone = Some("zone".into());
        instance.into()
    }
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
