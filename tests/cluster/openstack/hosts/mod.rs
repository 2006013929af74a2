//! The lab's servers and its outside world, and the requests that pass between them.

mod client;
mod responder;

use std::{
    fs::File,
    os::fd::AsFd,
    path::{Path, PathBuf},
    process::Command,
    sync::LazyLock,
};

#[cfg(feature = "load-balancers")]
pub use client::LongConnections;
pub use client::{Client, Stream};
use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};
use tokio::runtime::Runtime;
use tokio_util::task::AbortOnDropHandle;

use super::Lab;
use crate::support::*;

/// Packets must go on flowing while a test's own thread waits for a program.
static BACKGROUND: LazyLock<Runtime> = LazyLock::new(|| Runtime::new().unwrap());

/// A Nova server, or the world beyond the external network. Each is a network namespace.
pub struct Host {
    pub name: &'static str,
    pub server: String,
    namespace: PathBuf,
    tasks: Vec<AbortOnDropHandle<()>>,
}

impl Host {
    pub async fn boot(lab: &Lab, name: &'static str) -> Self {
        let server = lab.boot(name).await;
        Self { name, namespace: lab.file("hosts").join(&server), server, tasks: Vec::new() }
    }

    #[cfg(feature = "load-balancers")]
    pub fn outside(lab: &Lab) -> Self {
        Self {
            name: "outside",
            server: String::new(),
            namespace: lab.file("hosts/outside"),
            tasks: Vec::new(),
        }
    }

    pub fn command(&self, program: &str) -> Command {
        let mut command = Command::new("nsenter");
        command.arg(format!("--net={}", self.namespace.display())).arg(program);
        command
    }

    /// An address that Neutron knows nothing of, like a pod's.
    pub fn add_address(&self, address: &str) {
        output_of(self.command("ip").args(["address", "add", address, "dev", "lo"]));
    }

    /// Empties the ARP cache, as a minute would.
    #[cfg(feature = "load-balancers")]
    pub fn forget_neighbours(&self) {
        output_of(self.command("ip").args(["neighbour", "flush", "all"]));
    }

    /// The entry for this address in the ARP cache, or null.
    #[cfg(feature = "load-balancers")]
    pub fn arp_entry(&self, address: &str) -> serde_json::Value {
        let entries = output_of(self.command("ip").args(["-json", "neighbour", "show", address]));
        serde_json::from_str::<serde_json::Value>(&entries).unwrap()[0].clone()
    }

    /// Changes an entry in the ARP cache, as a reply would.
    #[cfg(feature = "load-balancers")]
    pub fn learn_mac(&self, address: &str, mac: &str) {
        let entry = self.arp_entry(address);
        let device = entry["dev"].as_str().unwrap();
        let change = ["neighbour", "change", address, "dev", device, "lladdr", mac, "nud", "reachable"];
        output_of(self.command("ip").args(change));
    }

    /// Answers TCP and UDP on this port, at each of its addresses.
    pub fn respond_on(&mut self, port: u16) {
        let (tcp, udp) = within(&self.namespace, || responder::bind(port));
        self.spawn(responder::serve_tcp(self.name, tcp));
        self.spawn(responder::serve_udp(self.name, udp));
    }

    #[cfg(feature = "load-balancers")]
    pub async fn stop_responding(&mut self) {
        for task in self.tasks.drain(..) {
            task.abort();
            let _ = task.await;
        }
    }

    /// Runs kube-proxy, which reaches the API server through a relay on this host's loopback.
    #[cfg(feature = "load-balancers")]
    pub fn run_kube_proxy(&mut self, cluster: &Cluster) -> Controller {
        use tokio::{
            io::copy_bidirectional,
            net::{TcpListener, TcpStream},
        };

        let api = ("127.0.0.1", cluster.port);
        let listener = within(&self.namespace, || std::net::TcpListener::bind(api).unwrap());
        listener.set_nonblocking(true).unwrap();
        self.spawn(async move {
            let listener = TcpListener::from_std(listener).unwrap();
            while let Ok((mut near, _)) = listener.accept().await {
                tokio::spawn(async move {
                    copy_bidirectional(&mut near, &mut TcpStream::connect(api).await?).await
                });
            }
        });
        let mut command = self.command("kube-proxy");
        command
            .arg(cluster.flag("kubeconfig", "admin.kubeconfig"))
            .arg(format!("--hostname-override={}", self.name));
        // The size of the connection table belongs to the whole machine.
        Controller::spawn(command.args(["--conntrack-max-per-core=0", "--oom-score-adj=0"]))
    }

    fn spawn(&mut self, task: impl Future<Output = ()> + Send + 'static) {
        self.tasks.push(AbortOnDropHandle::new(BACKGROUND.spawn(task)));
    }
}

/// A socket stays in the namespace that it was made in, so only a passing thread enters that.
fn within<T: Send>(namespace: &Path, make_socket: impl FnOnce() -> T + Send) -> T {
    let namespace = File::open(namespace).unwrap();
    std::thread::scope(|scope| {
        let thread = scope.spawn(|| {
            move_into_link_name_space(namespace.as_fd(), Some(LinkNameSpaceType::Network)).unwrap();
            make_socket()
        });
        thread.join().unwrap()
    })
}
