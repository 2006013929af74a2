use std::sync::Arc;

use super::{members::HostLists, polling::Poller, turns::Turns};
use crate::{api::Api, config::load_balancers::Config};

/// What the sessions of all Services share.
pub struct Octavia {
    pub(super) api: Arc<Api>,
    pub(super) config: Config,
    pub(super) host_lists: HostLists,
    pub(super) poller: Poller,
    pub(super) turns: Turns,
}

impl Octavia {
    pub fn new(api: Arc<Api>, config: Config) -> Self {
        Self {
            api,
            config,
            host_lists: HostLists::default(),
            poller: Poller::default(),
            turns: Turns::default(),
        }
    }
}
