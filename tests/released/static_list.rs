//! A provider from outside the project: machines are the lines of a file, as `name ip on|off|gone`.
//!
//! ```sh
//! cargo run --no-default-features --example static_list -- --cloud-provider=list --cloud-config=machines.txt --kubeconfig=…
//! ```

use std::{net::IpAddr, process::ExitCode, sync::Arc};

use ccm_rs::provider::{
    Address, AddressKind, Answer, Evidence, Factory, Instance, Provider, Query, Setup, SetupError, State,
    async_trait,
    matching::{Candidate, Matcher},
};

struct Machine {
    name: String,
    ip: IpAddr,
    /// `None` once it is gone.
    state: Option<State>,
}

impl Candidate for Machine {
    fn id(&self) -> &str {
        &self.name
    }
    fn name(&self) -> &str {
        &self.name
    }
    fn ips(&self) -> Vec<IpAddr> {
        vec![self.ip]
    }
    fn is_off(&self) -> bool {
        self.state.as_ref().is_some_and(State::is_off)
    }
}

struct List(Vec<Machine>);

#[async_trait]
impl Provider for List {
    fn instance_id(&self, provider_id: &str) -> Option<String> {
        provider_id.strip_prefix("list:///").map(str::to_owned)
    }

    async fn lookup(&self, queries: &[Query]) -> Vec<Answer> {
        let live = Matcher::new(self.0.iter().filter(|machine| machine.state.is_some()));
        queries.iter().map(|query| self.find(query, &live).map_or_else(|other| other, Answer::from)).collect()
    }
}

impl List {
    fn find(&self, query: &Query, live: &Matcher<Machine>) -> Result<Instance, Answer> {
        let id =
            query.provider_id.as_ref().map(|id| self.instance_id(id).ok_or(Answer::NotOurs)).transpose()?;
        // A file that is being rewritten reads as empty, and that must not pass for an absence.
        if self.0.is_empty() {
            return Err(Answer::Failed("the list is empty".into()));
        }
        let (machine, evidence) = match id {
            Some(id) => (
                self.0.iter().find(|machine| machine.name == id).ok_or(Answer::Absent(id))?,
                Evidence::ProviderId,
            ),
            None => live.find(query)?,
        };
        let state = machine.state.clone().ok_or(Answer::Terminated)?;
        let mut instance = Instance::new(format!("list:///{}", machine.name), state, evidence);
        instance.addresses.push(Address::new(AddressKind::InternalIP, machine.ip.to_string()));
        Ok(instance)
    }
}

struct ListFactory;

#[async_trait]
impl Factory for ListFactory {
    fn name(&self) -> &'static str {
        "list"
    }

    async fn build(&self, setup: &mut Setup) -> Result<Arc<dyn Provider>, SetupError> {
        let path = setup.cloud_config().ok_or(SetupError::invalid("--cloud-config must name the list"))?;
        // Reading through `setup` has the provider built again when the file changes.
        let text = setup.read(&path)?;
        let lines = (1..).zip(text.lines()).filter(|(_, line)| !line.trim().is_empty());
        let machines = lines.map(|(number, line)| {
            parse(line).ok_or(SetupError::invalid(format!(
                "{}:{number}: expected `name ip on|off|gone`",
                path.display()
            )))
        });
        Ok(Arc::new(List(machines.collect::<Result<_, _>>()?)))
    }
}

fn parse(line: &str) -> Option<Machine> {
    let (name, ip, state) = match line.split_whitespace().collect::<Vec<_>>()[..] {
        [name, ip, "on"] => (name, ip, Some(State::Running)),
        [name, ip, "off"] => (name, ip, Some(State::Stopped)),
        [name, ip, "gone"] => (name, ip, None),
        _ => return None,
    };
    Some(Machine { name: name.into(), ip: ip.parse().ok()?, state })
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    ccm_rs::run(vec![Box::new(ListFactory)]).await
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use ccm_conformance::{Cloud, Machine};

    use super::*;

    /// Each machine's IP and state, by name.
    struct File(BTreeMap<String, (IpAddr, &'static str)>);

    #[async_trait]
    impl Cloud for File {
        async fn provider(&mut self) -> Arc<dyn Provider> {
            let file = tempfile::NamedTempFile::new().unwrap();
            let lines: String =
                self.0.iter().map(|(name, (ip, state))| format!("{name} {ip} {state}\n")).collect();
            std::fs::write(&file, lines).unwrap();
            ListFactory.build(&mut Setup::new(Some(file.path().into()))).await.unwrap()
        }
        async fn launch(&mut self, ip: IpAddr) -> Machine {
            let node_name = format!("host-{}", self.0.len());
            self.0.insert(node_name.clone(), (ip, "on"));
            Machine { provider_id: format!("list:///{node_name}"), node_name }
        }
        async fn stop(&mut self, machine: &Machine) {
            self.0.get_mut(&machine.node_name).unwrap().1 = "off";
        }
        async fn terminate(&mut self, machine: &Machine) {
            self.0.get_mut(&machine.node_name).unwrap().1 = "gone";
        }
        async fn forget(&mut self, machine: &Machine) {
            self.0.remove(&machine.node_name);
        }
        async fn break_down(&mut self) {
            self.0.clear();
        }
    }

    #[tokio::test]
    async fn conforms() {
        ccm_conformance::run(&mut File(BTreeMap::new())).await;
    }
}
