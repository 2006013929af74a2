//! Load balancers from outside the project: each port of a Service is a file that nginx includes in its `stream`
//! block. The cloud config is one line, `address folder`. Have nginx reload when that folder changes.
//!
//! ```sh
//! cargo run --no-default-features --features load-balancers --example nginx_files -- --cloud-provider=nginx \
//!   --cloud-config=nginx.txt --controllers=service --manage-load-balancers --kubeconfig=…
//! ```

use std::{
    collections::BTreeMap,
    io,
    net::{IpAddr, SocketAddr},
    path::PathBuf,
    process::ExitCode,
    sync::Arc,
};

use ccm_rs::provider::{
    Answer, Factory, Leadership, Provider, Query, Setup, SetupError, async_trait,
    load_balancer::{
        Applied, BoxedSession, Change, Cluster, Error, Ingress, Inventory, IpMode, LoadBalancers, Part, Plan,
        Port, Protocol, Service, Session, boxed,
    },
    route::IpNet,
};
use tokio::{fs, sync::Mutex};

#[derive(Clone)]
struct Nginx {
    address: IpAddr,
    folder: PathBuf,
    /// Two Services may ask for one port at once, and only one may get its file.
    writing: Arc<Mutex<()>>,
}

/// Replaces a file that is as the plan saw it. `None` stands for no file.
struct Write {
    name: String,
    before: Option<String>,
    after: Option<String>,
}

#[async_trait]
impl LoadBalancers for Nginx {
    fn open(self: Arc<Self>) -> BoxedSession {
        boxed(Self::clone(&self))
    }

    async fn inventory(&self, _: &[Arc<Service>]) -> Result<Inventory, Error> {
        let mut inventory = Inventory::default();
        for text in self.read_files().await.map_err(failed)?.values() {
            let uid = text.lines().next().and_then(|line| line.strip_prefix("# "));
            inventory.service_uids.extend(uid.map(str::to_owned));
        }
        Ok(inventory)
    }
}

#[async_trait]
impl Session for Nginx {
    type Write = Write;

    async fn plan(&mut self, service: &Service, cluster: &dyn Cluster) -> Result<Plan<Write>, Error> {
        let mut files = self.read_files().await.map_err(failed)?;
        // A name proves nothing, so each file starts with the UID of its Service.
        let owner = format!("# {}\n", service.uid);
        let nodes: Vec<_> = cluster.backends().iter().filter_map(|node| node.ip_for(service)).collect();
        let mut plan = Plan::default();
        if service.is_wanted && nodes.is_empty() {
            plan.unavailable = Some("no node can get the traffic, so the files stay as they are".into());
            return Ok(plan);
        }

        let ports = if service.is_wanted { service.ports.as_slice() } else { &[] };
        for port in ports {
            let name = format!("{}-{}.conf", port.protocol.as_str(), port.port);
            let before = files.remove(&name);
            // A port that is refused costs no other.
            if before.as_ref().is_some_and(|text| !text.starts_with(&owner)) {
                plan.refusals.push(format!("{port} is another Service's"));
                continue;
            }
            let after = match self.server_block(service, port, &nodes) {
                Ok(block) => Some(format!("{owner}{block}")),
                Err(why) => {
                    plan.refusals.push(why);
                    continue;
                }
            };
            plan.ingress = Some(vec![Ingress::ip(self.address, IpMode::Proxy)]);
            if before != after {
                // Only a new file must wait for the finalizer.
                let part = if before.is_some() { Part::Members } else { Part::Ports };
                plan.changes.push(Change::new(
                    part.id(&name),
                    format!("write {name}"),
                    Write { name, before, after },
                ));
            }
        }
        for (name, text) in files.into_iter().filter(|(_, text)| text.starts_with(&owner)) {
            let (id, summary) = (Part::Restrictions.id(&name), format!("delete {name}"));
            plan.changes.push(Change::new(id, summary, Write { name, before: Some(text), after: None }));
        }
        Ok(plan)
    }

    async fn apply(&mut self, write: Write, leadership: &dyn Leadership) -> Result<Applied, Error> {
        let _writing = self.writing.lock().await;
        if self.read_files().await.map_err(failed)?.remove(&write.name) != write.before {
            return Ok(Applied::PlanOutdated);
        }
        if !leadership.holds() {
            return Err(Error::Failed("this replica no longer leads".into()));
        }
        let path = self.folder.join(&write.name);
        match write.after {
            Some(text) => {
                // nginx must never see half a file.
                let draft = path.with_extension("draft");
                fs::write(&draft, text).await.map_err(failed)?;
                fs::rename(&draft, &path).await.map_err(failed)?;
            }
            None => fs::remove_file(&path).await.map_err(failed)?,
        }
        Ok(Applied::Made)
    }
}

impl Nginx {
    /// The text of each, by its name.
    async fn read_files(&self) -> io::Result<BTreeMap<String, String>> {
        let mut files = BTreeMap::new();
        let mut entries = fs::read_dir(&self.folder).await?;
        while let Some(entry) = entries.next_entry().await? {
            if let Some(name) = entry.file_name().to_str().filter(|name| name.ends_with(".conf")) {
                files.insert(name.to_owned(), fs::read_to_string(entry.path()).await?);
            }
        }
        Ok(files)
    }

    fn server_block(&self, service: &Service, port: &Port, nodes: &[IpAddr]) -> Result<String, String> {
        let node_port = port.node_port.ok_or(format!("{port} has no nodePort"))?;
        let transport = match port.protocol {
            Protocol::Tcp => "",
            Protocol::Udp => " udp",
            Protocol::Sctp => return Err(format!("nginx cannot serve {port}")),
        };
        let upstream = format!("{}_{}", port.protocol.as_str(), port.port);
        let mut lines = vec![format!("upstream {upstream} {{")];
        lines.extend(nodes.iter().map(|&ip| format!("  server {};", SocketAddr::new(ip, node_port))));
        lines.push(format!(
            "}}\nserver {{\n  listen {}{transport};",
            SocketAddr::new(self.address, port.port)
        ));
        // A user's text is parsed before it goes into a file. What is no range lets nobody in.
        let ranges = service.source_ranges.iter().filter_map(|text| text.parse::<IpNet>().ok());
        lines.extend(ranges.map(|range| format!("  allow {range};")));
        if !service.source_ranges.is_empty() {
            lines.push("  deny all;".into());
        }
        lines.push(format!("  proxy_pass {upstream};\n}}\n"));
        Ok(lines.join("\n"))
    }
}

fn failed(error: io::Error) -> Error {
    Error::Failed(error.to_string())
}

/// It has no machines, so every node is another controller's.
#[async_trait]
impl Provider for Nginx {
    fn instance_id(&self, _provider_id: &str) -> Option<String> {
        None
    }

    async fn lookup(&self, queries: &[Query]) -> Vec<Answer> {
        vec![Answer::NotOurs; queries.len()]
    }

    fn load_balancers(&self) -> Option<Arc<dyn LoadBalancers>> {
        Some(Arc::new(self.clone()))
    }
}

struct NginxFactory;

#[async_trait]
impl Factory for NginxFactory {
    fn name(&self) -> &'static str {
        "nginx"
    }

    async fn build(&self, setup: &mut Setup) -> Result<Arc<dyn Provider>, SetupError> {
        let wrong = || SetupError::invalid("--cloud-config must name a file that holds `address folder`");
        let text = setup.read(&setup.cloud_config().ok_or_else(wrong)?)?;
        let (address, folder) = text.trim().split_once(' ').ok_or_else(wrong)?;
        let address = address.parse().map_err(|_| wrong())?;
        Ok(Arc::new(Nginx { address, folder: folder.into(), writing: Arc::default() }))
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    ccm_rs::run(vec![Box::new(NginxFactory)]).await
}

#[cfg(test)]
mod tests {
    use ccm_conformance::load_balancers::{self, Cloud};
    use ccm_rs::provider::load_balancer::Backend;

    use super::*;

    struct Folder {
        folder: tempfile::TempDir,
        /// Whether the suite is shown what the folder holds.
        is_shown: bool,
    }

    impl Folder {
        fn nginx(&self) -> Nginx {
            Nginx {
                address: [192, 0, 2, 1].into(),
                folder: self.folder.path().into(),
                writing: Arc::default(),
            }
        }
    }

    #[async_trait]
    impl Cloud for Folder {
        async fn load_balancers(&mut self) -> Arc<dyn LoadBalancers> {
            Arc::new(self.nginx())
        }
        async fn launch(&mut self, ip: IpAddr) -> Backend {
            Backend::new(ip.to_string(), [ip])
        }
        async fn contents(&mut self) -> String {
            if self.is_shown {
                format!("{:?}", self.nginx().read_files().await.unwrap())
            } else {
                String::new()
            }
        }
        async fn break_down(&mut self) {
            std::fs::remove_dir(self.folder.path()).unwrap();
        }
    }

    #[tokio::test]
    async fn conforms() {
        load_balancers::run(&mut Folder { folder: tempfile::tempdir().unwrap(), is_shown: true }).await;
    }

    #[tokio::test]
    #[should_panic(expected = "the contents must show the members")]
    async fn a_cloud_that_shows_the_suite_nothing_does_not_pass() {
        load_balancers::run(&mut Folder { folder: tempfile::tempdir().unwrap(), is_shown: false }).await;
    }
}
