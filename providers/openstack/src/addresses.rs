//! A server's addresses, by upstream's rules and in its order.

use std::{collections::HashSet, net::Ipv6Addr};

use ccm_provider::{
    Address, AddressKind,
    AddressKind::{ExternalIP, Hostname, InternalIP},
    Query,
};
use parking_lot::Mutex;

use crate::{
    config::Networking,
    ports::Attachments,
    server::{NovaAddress, Server},
};

pub struct AddressRules {
    settings: Networking,
    /// The keys that have been warned about.
    reported: Mutex<HashSet<&'static str>>,
}

impl AddressRules {
    pub fn new(settings: Networking) -> Self {
        Self { settings, reported: Mutex::default() }
    }

    /// The server's addresses, and the setting that fits none of its networks, if there is one.
    pub fn addresses(
        &self,
        server: &Server,
        attached: &Attachments,
        query: &Query,
    ) -> Result<(Vec<Address>, Option<String>), String> {
        let mut list = Vec::new();
        for ip in &attached.fixed_ips {
            self.add(&mut list, InternalIP, ip);
        }
        self.add(&mut list, ExternalIP, &server.access_ipv4);
        self.add(&mut list, ExternalIP, &server.access_ipv6);
        if let Some(name) = server.hostname() {
            self.add(&mut list, Hostname, name);
        }

        let mut networks = server.addresses.clone();
        for (network, ip) in &attached.subport_ips {
            networks.entry(network.clone()).or_default().push(NovaAddress { addr: ip.clone(), kind: None });
        }
        for (network, NovaAddress { addr, kind }) in
            networks.iter().flat_map(|(name, all)| all.iter().map(move |a| (name, a)))
        {
            let is_public = self.settings.public_networks.contains(network);
            if kind.as_deref() == Some("floating") {
                self.add(&mut list, ExternalIP, addr);
            } else if !is_public
                && (self.settings.internal_networks.is_empty()
                    || self.settings.internal_networks.contains(network))
            {
                self.add(&mut list, InternalIP, addr);
            } else {
                list.retain(|earlier| earlier.address != *addr);
                if is_public {
                    self.add(&mut list, ExternalIP, addr);
                }
            }
        }

        let names: Vec<_> = networks.keys().collect();
        self.report_unmatched("public-network-name", &self.settings.public_networks, server, &names);
        let problem =
            self.report_unmatched("internal-network-name", &self.settings.internal_networks, server, &names);
        let has_ip = list.iter().any(|address| address.ip().is_some());
        if !query.initialized
            && !has_ip
            && let Some(problem) = problem
        {
            return Err(problem);
        }

        // The order so far depends on the replies and on which ports are up, so an initialized node keeps its
        // own. Only address-sort-order may change it.
        query.keep_order(&mut list, |address| &address.address);
        list.sort_by_key(|address| {
            let place = address.ip().and_then(|ip| {
                Some((self.settings.sort_order.iter().position(|net| net.contains(&ip))?, ip))
            });
            (place.is_none(), place)
        });
        Ok((list, problem))
    }

    fn add(&self, list: &mut Vec<Address>, kind: AddressKind, text: &str) {
        let address = Address::new(kind, text);
        let is_disabled = self.settings.ipv6_disabled && text.parse::<Ipv6Addr>().is_ok();
        if !text.is_empty() && !is_disabled && !list.contains(&address) {
            list.push(address);
        }
    }

    /// Says so if a setting names none of the server's networks, and logs that once. A mistyped name would
    /// otherwise cost nodes their addresses in silence.
    fn report_unmatched(
        &self,
        key: &'static str,
        wanted: &[String],
        server: &Server,
        has: &[&String],
    ) -> Option<String> {
        if wanted.is_empty() || has.is_empty() || wanted.iter().any(|name| has.contains(&name)) {
            return None;
        }
        let problem =
            format!("{key} is {wanted:?}, but the networks of server {:?} are {has:?}", server.name);
        if self.reported.lock().insert(key) {
            tracing::warn!("{problem}");
        }
        Some(problem)
    }
}
