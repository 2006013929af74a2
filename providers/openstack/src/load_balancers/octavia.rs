use std::sync::Arc;

use tokio::sync::OnceCell;

use super::{
    capabilities::ApiVersion, first_probes::FirstProbeWrites, health_poll::HealthPoll,
    history::ServiceHistories, members::HostLists, polling::Poller, silent_ports::SilentPorts,
    write_locks::WriteLocks,
};
use crate::{api::Api, config::load_balancers::Config};

/// What the sessions of all Services share.
pub struct Octavia {
    pub(super) api: Arc<Api>,
    pub(super) config: Config,
    pub(super) host_lists: HostLists,
    pub(super) histories: ServiceHistories,
    pub(super) version: OnceCell<ApiVersion>,
    pub(super) poller: Poller,
    pub(super) health_poll: HealthPoll,
    pub(super) write_locks: WriteLocks,
    pub(super) silent_ports: SilentPorts,
    pub(super) first_probe_writes: FirstProbeWrites,
    /// Whether Neutron can list the ports of one security group.
    pub(super) heeds_group_filter: OnceCell<bool>,
}

impl Octavia {
    pub fn new(api: Arc<Api>, config: Config) -> Self {
        Self {
            api,
            config,
            host_lists: HostLists::default(),
            histories: ServiceHistories::default(),
            version: OnceCell::new(),
            poller: Poller::default(),
            health_poll: HealthPoll::default(),
            write_locks: WriteLocks::default(),
            silent_ports: SilentPorts::default(),
            first_probe_writes: FirstProbeWrites::default(),
            heeds_group_filter: OnceCell::new(),
        }
    }
}
