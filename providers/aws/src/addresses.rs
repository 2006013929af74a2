//! An instance's addresses, in upstream's order.

use ccm_provider::{
    Address,
    AddressKind::{ExternalDNS, ExternalIP, Hostname, InternalDNS, InternalIP},
    Query,
};

use crate::machine::Machine;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Family {
    V4,
    V6,
}

pub fn addresses(machine: &Machine, families: &[Family], query: &Query) -> Vec<Address> {
    let internal = |ip: &String| Address::new(InternalIP, ip);
    let Machine { private_dns_name: private, public_dns_name: public, .. } = machine;
    let names = [(InternalDNS, private), (Hostname, private), (ExternalDNS, public)];
    let names = names.iter().filter_map(|(kind, name)| Some(Address::new(*kind, name.as_ref()?)));

    let mut addresses = Vec::new();
    for family in families {
        match family {
            Family::V4 => {
                for (primary, secondary) in
                    machine.interfaces.iter().filter_map(|interface| interface.ipv4.split_first())
                {
                    addresses.push(internal(primary));
                    addresses.extend(in_known_order(secondary, query).into_iter().map(internal));
                }
                addresses.extend(machine.public_ip.iter().map(|ip| Address::new(ExternalIP, ip)));
                addresses.extend(names.clone());
            }
            Family::V6 => {
                let firsts =
                    machine.interfaces.iter().filter_map(|i| in_known_order(&i.ipv6, query).first().copied());
                // Upstream leaves these in the reply's order, and a migration must not move them.
                addresses.extend(in_known_order(firsts, query).into_iter().map(internal));
            }
        }
    }
    // The kubelet's --node-ip counts whatever the families say, as long as the instance has it.
    for ip in machine.interface_ips().map(internal) {
        if ip.ip().is_some_and(|ip| query.requested_ips.contains(&ip)) && !addresses.contains(&ip) {
            addresses.push(ip);
        }
    }
    if !families.contains(&Family::V4) {
        addresses.extend(names);
    }
    addresses
}

fn in_known_order<'a>(ips: impl IntoIterator<Item = &'a String>, query: &Query) -> Vec<&'a String> {
    let mut ips: Vec<_> = ips.into_iter().collect();
    query.keep_order(&mut ips, |ip| ip.as_str());
    ips
}
