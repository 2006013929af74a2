//! From the cloud's addresses to the Node's.

use std::{
    collections::HashSet,
    net::{IpAddr, Ipv4Addr},
};

use ccm_provider::{Address, AddressKind, Instance};

use crate::{
    kubernetes::nodes::{Node, keys},
    text::list,
};

/// The addresses that the node should have, if it does not have them already.
pub(super) fn update(node: &Node, instance: &Instance) -> Result<Option<Vec<Address>>, String> {
    let mut addresses = instance.addresses.clone();
    let is_hostname = |address: &&Address| address.kind == AddressKind::Hostname;
    if !addresses.is_empty() && !addresses.iter().any(|address| is_hostname(&address)) {
        addresses.extend(node.addresses.iter().filter(is_hostname).cloned());
    }
    if let Some(text) = &node.provided_ip {
        addresses = prefer(&provided_ips(text)?, &addresses)?;
    }
    // The API server refuses a list with a repeated entry.
    let mut seen = HashSet::new();
    addresses.retain(|address| seen.insert(address.clone()));
    if addresses.is_empty() || addresses == node.addresses {
        return Ok(None);
    }
    Ok(Some(addresses))
}

/// Like [`update`], for a node that is in use. The API server and other nodes reach it by its
/// InternalIP, so the last one is never taken away.
pub(super) fn refresh(node: &Node, instance: &Instance) -> Result<Option<Vec<Address>>, String> {
    // A machine that is off may have no addresses for a while.
    if instance.addresses.is_empty() && instance.address_problem.is_none() {
        return Ok(None);
    }
    let is_internal = |address: &Address| address.kind == AddressKind::InternalIP;
    if node.addresses.iter().any(is_internal) && !instance.addresses.iter().any(is_internal) {
        let cause =
            instance.address_problem.as_deref().unwrap_or("check the address settings in the cloud config");
        return Err(format!("it would lose its last InternalIP, so they stay as they are; {cause}"));
    }
    update(node, instance)
}

/// The chosen IPs first. Other addresses of the same types are dropped, as upstream does.
fn prefer(chosen: &[IpAddr], addresses: &[Address]) -> Result<Vec<Address>, String> {
    let mut preferred = Vec::new();
    for &ip in chosen {
        let before = preferred.len();
        preferred.extend(
            addresses.iter().filter(|address| address.ip().is_some_and(|a| a.to_canonical() == ip)).cloned(),
        );
        if preferred.len() == before {
            return Err(format!(
                "the kubelet's --node-ip {ip} is not among the IPs that the cloud gives it ({}). Correct --node-ip \
                 and restart the kubelet, or check the address settings in the cloud config",
                list(addresses.iter().filter_map(Address::ip))
            ));
        }
    }
    let kinds: Vec<_> = preferred.iter().map(|address| address.kind).collect();
    preferred.extend(addresses.iter().filter(|address| !kinds.contains(&address.kind)).cloned());
    Ok(preferred)
}

/// Reads the annotation in which a kubelet passes on its `--node-ip`.
pub(super) fn provided_ips(text: &str) -> Result<Vec<IpAddr>, String> {
    let ips: Option<Vec<_>> = text.splitn(3, ',').map(parse_ip).collect();
    match ips.as_deref() {
        Some(&[ip]) if !ip.is_unspecified() => Ok(vec![ip]),
        Some(&[a, b]) if a.is_ipv4() != b.is_ipv4() && !a.is_unspecified() && !b.is_unspecified() => {
            Ok(vec![a, b])
        }
        _ => Err(format!(
            "the annotation {}={text:?} is not one IP, or an IPv4 and an IPv6 address with a comma between. Correct \
             the kubelet's --node-ip and restart it",
            keys::PROVIDED_IP
        )),
    }
}

/// Reads an IP as Kubernetes does, which takes leading zeros in IPv4 as decimal where Rust refuses them.
fn parse_ip(text: &str) -> Option<IpAddr> {
    let lenient = || {
        let octet = |part: &str| if part.starts_with('+') { None } else { part.parse().ok() };
        let octets: Vec<u8> = text.split('.').map(octet).collect::<Option<_>>()?;
        Some(Ipv4Addr::from(<[u8; 4]>::try_from(octets).ok()?).into())
    };
    text.parse::<IpAddr>().ok().map(|ip| ip.to_canonical()).or_else(lenient)
}
