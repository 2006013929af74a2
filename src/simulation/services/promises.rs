//! What must hold at every write to the cloud, and once all is quiet.

use std::collections::BTreeSet;

use mock_clouds::{
    Call, Cloud, Reply,
    octavia::{Balancer, Pool},
    openstack::OpenStack,
};
use serde_json::Value;

use super::{
    Scene, annotation, has_tag, is_internal, is_wanted, label, mistakes::MEANT_PRIVATE, name_of, serves,
    tag_of,
};
use crate::simulation::{
    scene::those_broken,
    world::{NODES, SERVICES, World},
};

/// Marks an object in the cloud that is somebody else's.
pub const FOREIGN: &str = "is_foreign";
/// Marks a floating IP that its user has reserved, and never released.
pub const RESERVED: &str = "is_reserved";

pub fn judge(project: &mut OpenStack, call: &Call, world: &World) -> (Reply, Vec<&'static str>) {
    project.settle();
    let before = project.octavia.balancers.clone();
    let foreign_before = foreign(project);
    let floating_ips_before = project.neutron.floating_ips.clone();
    let reply = project.answer(call);

    let after = &project.octavia.balancers;
    let mut lost_ips = floating_ips_before
        .iter()
        .filter(|ip| project.neutron.floating_ips.iter().all(|other| other["id"] != ip["id"]));
    let promises = [
        (foreign(project) == foreign_before, "nothing foreign is changed"),
        (!has_lost_all_members(&before, after), "members are never emptied"),
        (!has_drained_all_members(&before, after), "the last member that serves is never drained"),
        (has_no_twins(project), "nothing is made twice"),
        (
            after.iter().all(|balancer| may_go(balancer, world)),
            "a load balancer that is in use is never deleted",
        ),
        (
            lost_ips.all(|ip| ip[RESERVED] != true && !is_in_use(ip, project, world)),
            "a published or reserved address is never lost unasked",
        ),
        (
            world.storage.all(SERVICES).all(|service| !is_overexposed(service, project)),
            "nothing is ever more exposed than its own Service asks for",
        ),
        (!has_lost_a_port(&before, after, world), "a port works until its replacement does"),
        (
            after.iter().all(|balancer| may_exist(balancer, world)),
            "a Service that is meant to be private waits",
        ),
    ];
    (reply, those_broken(&promises))
}

/// On a load balancer that was made by hand, only the listeners that were are foreign.
fn foreign(project: &OpenStack) -> String {
    let is_foreign = |object: &&Value| object[FOREIGN] == true;
    let mut text = String::new();
    for balancer in &project.octavia.balancers {
        if is_foreign(&&balancer.fields) {
            text += &format!("{balancer:?}");
        }
        let stays = balancer.status() != "PENDING_DELETE";
        text.extend(
            balancer.listeners.iter().filter(is_foreign).map(|listener| format!("{listener} {stays}")),
        );
    }
    let neutron = &project.neutron;
    text.extend(
        neutron
            .floating_ips
            .iter()
            .filter(is_foreign)
            .map(|ip| format!("{} {}", ip["id"], ip["description"])),
    );
    text.extend(neutron.security_groups.iter().filter(is_foreign).map(Value::to_string));
    text.extend(
        neutron.ports.values().filter(|port| port["security_groups"][0] != "default").map(Value::to_string),
    );
    text
}

fn has_lost_all_members(before: &[Balancer], after: &[Balancer]) -> bool {
    let had_members = |id: &Value| {
        before.iter().flat_map(|b| &b.pools).any(|pool| pool.fields["id"] == *id && !pool.members.is_empty())
    };
    after
        .iter()
        .flat_map(|balancer| &balancer.pools)
        .any(|pool| pool.members.is_empty() && had_members(&pool.fields["id"]))
}

fn has_drained_all_members(before: &[Balancer], after: &[Balancer]) -> bool {
    let pools_before: Vec<_> = before.iter().flat_map(|balancer| &balancer.pools).collect();
    let served_before = |pool: &Pool| {
        pools_before.iter().any(|old| old.fields["id"] == pool.fields["id"] && old.members.iter().any(serves))
    };
    let mut pools = after.iter().flat_map(|balancer| &balancer.pools);
    pools.any(|pool| !pool.members.iter().any(serves) && served_before(pool))
}

/// The addresses of these nodes that should be members for the Service.
fn member_addresses(service: &Value, balancer: &Balancer, nodes: &[Value]) -> Vec<String> {
    let ranges = &service["spec"]["loadBalancerSourceRanges"];
    let admits_ipv6 = !ranges.is_array() || ranges.to_string().contains(':');
    let families = if has_both_families(service, balancer) && admits_ipv6 { 2 } else { 1 };
    let addresses =
        nodes.iter().flat_map(|node| node["status"]["addresses"].as_array().unwrap().iter().take(families));
    addresses.map(|entry| entry["address"].to_string()).collect()
}

fn has_both_families(service: &Value, balancer: &Balancer) -> bool {
    service["spec"]["ipFamilies"][1].is_string() && balancer.vips().len() == 2
}

/// Whether a port that worked has no members now, though its Service still has it.
fn has_lost_a_port(before: &[Balancer], after: &[Balancer], world: &World) -> bool {
    let working_ports = |balancers: &[Balancer], service: &Value| -> Vec<Value> {
        let tag = tag_of(name_of(service));
        let mut ports = Vec::new();
        for balancer in balancers {
            for listener in balancer.listeners.iter().filter(|listener| has_tag(listener, &tag)) {
                let has_members = balancer.pool_of(listener).is_some_and(|pool| !pool.members.is_empty());
                if has_members {
                    ports.push(listener["protocol_port"].clone());
                }
            }
        }
        ports
    };
    // Two listeners cannot share a port, so the old one may go once the new one has been tried beside it.
    let is_trying =
        after.iter().flat_map(|balancer| &balancer.listeners).any(|l| l["admin_state_up"] == false);
    let has_lost = |service: &Value| {
        let now = working_ports(after, service);
        let wanted = service["spec"]["ports"].as_array().unwrap();
        let is_wanted = |port: &Value| wanted.iter().any(|other| other["port"] == *port);
        working_ports(before, service).iter().any(|port| is_wanted(port) && !now.contains(port))
    };
    !is_trying && world.storage.all(SERVICES).filter(|service| is_wanted(service)).any(has_lost)
}

/// A Service is private if it has been internal from its start, and a stranger if it has never had consent.
fn is_overexposed(service: &Value, project: &OpenStack) -> bool {
    let tag = tag_of(name_of(service));
    let serves_it = |balancer: &&Balancer| {
        balancer.fields[FOREIGN] != true && balancer.listeners.iter().any(|listener| has_tag(listener, &tag))
    };
    let is_public = |balancer: &Balancer| {
        project.neutron.floating_ips.iter().any(|ip| ip["port_id"] == balancer.fields["vip_port_id"])
    };
    let mut balancers = project.octavia.balancers.iter().filter(serves_it);
    if label(service, "stranger") == "true" {
        return balancers.next().is_some();
    }
    let is_meant_private = service["metadata"]["annotations"][MEANT_PRIVATE].is_string();
    (is_meant_private || label(service, "private") == "true") && balancers.any(is_public)
}

fn has_no_twins(project: &OpenStack) -> bool {
    let live = project.octavia.balancers.iter().filter(|balancer| balancer.status() != "PENDING_DELETE");
    let tags = live.flat_map(|balancer| balancer.fields["tags"].as_array().unwrap());
    let owners = tags.filter(|tag| tag.as_str().unwrap().starts_with("ccm_rs_owner"));
    let names = project.neutron.security_groups.iter().map(|group| &group["name"]);
    let mut seen = BTreeSet::new();
    owners.chain(names).all(|name| seen.insert(name.to_string()))
}

fn may_go(balancer: &Balancer, world: &World) -> bool {
    let uses_it = |service: &&Value| {
        let tag = tag_of(service["metadata"]["name"].as_str().unwrap());
        annotation(service, "load-balancer-id") == balancer.id() && has_tag(&balancer.fields, &tag)
    };
    balancer.status() != "PENDING_DELETE" || !world.storage.all(SERVICES).filter(uses_it).any(is_wanted)
}

fn may_exist(balancer: &Balancer, world: &World) -> bool {
    let waits = |service: &&Value| {
        // One that was internal for a while has its load balancer, and must only get no floating IP.
        let annotations = &service["metadata"]["annotations"];
        annotations[MEANT_PRIVATE].is_string()
            && annotations[super::INTERNAL].is_null()
            && !is_internal(service)
    };
    let mut waiting = world.storage.all(SERVICES).filter(waits);
    !waiting.any(|service| has_tag(&balancer.fields, &tag_of(name_of(service))))
}

/// Whether a Service has published this address or keeps it, and no owner has asked for another.
fn is_in_use(ip: &Value, project: &OpenStack, world: &World) -> bool {
    let description = ip["description"].as_str().unwrap();
    let is_attached = |address: &Value| {
        let mut others = project.neutron.floating_ips.iter();
        others.any(|other| other["floating_ip_address"] == *address && other["port_id"].is_string())
    };
    let gives_it_up = |service: &Value| {
        (is_internal(service) || is_attached(&service["spec"]["loadBalancerIP"]))
            && annotation(service, "keep-floatingip").is_null()
            && description.contains(&format!("/{} ", name_of(service)))
    };
    if world.storage.all(SERVICES).any(gives_it_up) {
        return false;
    }
    let holds = |service: &&Value| *annotation(service, "load-balancer-address") == ip["floating_ip_address"];
    let needs = |service: &Value| {
        // A guest may still show an address that its owner has left.
        let has_it = ip["port_id"].is_string() || !super::is_guest(service);
        has_it && (annotation(service, "keep-floatingip") == "true" || is_wanted(service))
    };
    world.storage.all(SERVICES).filter(holds).any(needs)
}

impl Scene {
    /// What is still not as it should be for this Service.
    pub fn shortfall(&self, service: &Value) -> Option<String> {
        let name = service["metadata"]["name"].as_str().unwrap();
        if !is_wanted(service) {
            return service["metadata"]["finalizers"][0]
                .is_string()
                .then(|| format!("{name} keeps its finalizer"));
        }
        let Some(balancer) = self.balancer_of(service) else {
            return Some(format!("{name} has no load balancer"));
        };
        let floating_ips = self.floating_ips();
        let floating_ip = floating_ips.iter().find(|ip| ip["port_id"] == balancer.fields["vip_port_id"]);
        let address = floating_ip.map_or(&balancer.fields["vip_address"], |ip| &ip["floating_ip_address"]);
        if self.address(name).as_deref() != address.as_str() {
            return Some(format!("{name} does not have the address {address}"));
        }
        let second = &service["status"]["loadBalancer"]["ingress"][1]["ip"];
        if has_both_families(service, &balancer)
            != (*second == balancer.fields["additional_vips"][0]["ip_address"] && second.is_string())
        {
            return Some(format!("{name} has the second address {second}"));
        }
        let expected = label(service, "address");
        if expected.is_string() && address != expected {
            return Some(format!("{name} has lost the address {expected}, and has {address}"));
        }

        let nodes: Vec<_> = self.simulation.world().storage.all(NODES).cloned().collect();
        let mut wanted = BTreeSet::new();
        for port in service["spec"]["ports"].as_array().unwrap() {
            let member = |address: String| format!("{} {address} {}", port["port"], port["nodePort"]);
            wanted.extend(member_addresses(service, &balancer, &nodes).into_iter().map(member));
        }
        let mut present = BTreeSet::new();
        for listener in balancer.listeners.iter().filter(|listener| has_tag(listener, &tag_of(name))) {
            if format!("{listener} {:?}", balancer.pool_of(listener)).contains("ERROR") {
                return Some(format!("{name} has a part in ERROR, on port {}", listener["protocol_port"]));
            }
            let members = balancer.pool_of(listener).map(|pool| pool.members.as_slice()).unwrap_or_default();
            let member =
                |m: &Value| format!("{} {} {}", listener["protocol_port"], m["address"], m["protocol_port"]);
            present.extend(members.iter().map(member));
            if !members.iter().all(serves) {
                return Some(format!(
                    "{name} has a member that is left draining, on port {}",
                    listener["protocol_port"]
                ));
            }
        }
        (present != wanted).then(|| format!("{name} has the members {present:?}, and not {wanted:?}"))
    }

    /// Which members and restrictions of a Service lag behind, on the ports that it has in the cloud.
    pub fn lag(&self, service: &Value) -> Vec<String> {
        let name = name_of(service);
        let Some(balancer) = self.balancer_of(service) else { return Vec::new() };
        let mut lag = Vec::new();

        let floating_ips = self.floating_ips();
        let is_public = floating_ips.iter().any(|ip| ip["port_id"] == balancer.fields["vip_port_id"]);
        if is_internal(service) && is_public && !super::is_guest(service) {
            lag.push(format!("{name} is internal, and has a floating IP"));
        }

        let rejected = self.cloud.with(|cloud| cloud.project.octavia.rejected.clone());
        let is_taken = |address: &String| !rejected.contains(address);
        let nodes: Vec<_> = self.simulation.world().storage.all(NODES).cloned().collect();
        let nodes: BTreeSet<_> =
            member_addresses(service, &balancer, &nodes).into_iter().filter(is_taken).collect();
        let ranges = &service["spec"]["loadBalancerSourceRanges"];
        let ports = service["spec"]["ports"].as_array().unwrap();
        for listener in balancer.listeners.iter().filter(|listener| has_tag(listener, &tag_of(name))) {
            if listener["admin_state_up"] == false {
                continue;
            }
            let number = &listener["protocol_port"];
            if ranges.is_array() && listener["allowed_cidrs"] != *ranges {
                lag.push(format!("port {number} of {name} is open to {}", listener["allowed_cidrs"]));
            }
            if listener["provisioning_status"] == "ERROR" && ports.iter().any(|port| port["port"] == *number)
            {
                lag.push(format!("port {number} of {name} may not enforce its source ranges"));
            }
            let Some(port) = ports.iter().find(|port| port["port"] == *number) else { continue };
            let Some(pool) = balancer.pool_of(listener) else { continue };
            let members = pool.members.iter().filter(|member| is_taken(&member["address"].to_string()));
            let present: BTreeSet<_> =
                members.map(|member| format!("{} {}", member["address"], member["protocol_port"])).collect();
            let wanted: BTreeSet<_> =
                nodes.iter().map(|address| format!("{address} {}", port["nodePort"])).collect();
            if present != wanted {
                lag.push(format!("port {number} of {name} has the members {present:?}, and not {wanted:?}"));
            }
        }
        lag
    }

    /// What the cloud has for Services that want nothing.
    pub fn leftovers(&self) -> Vec<String> {
        let groups = self.cloud.with(|cloud| cloud.project.neutron.security_groups.clone());
        let mut leftovers = Vec::new();
        for service in self.services().iter().filter(|service| !is_wanted(service)) {
            let name = name_of(service);
            leftovers.extend(self.balancer_of(service).map(|balancer| format!("{name} has {balancer:?}")));
            let is_its = |group: &&Value| group["name"].as_str().unwrap().ends_with(&format!("-{name}"));
            leftovers.extend(groups.iter().filter(is_its).map(|group| format!("{name} has {group}")));
        }
        leftovers
    }

    /// What is left of ours, once every Service is gone.
    pub fn leaks(&self) -> Vec<String> {
        let mut leaks = Vec::new();
        let balancers = self.balancers();
        for balancer in balancers.iter().filter(|balancer| balancer.fields[FOREIGN] != true) {
            let has_only_what_was_made_by_hand = !balancer.listeners.is_empty()
                && balancer.listeners.iter().all(|listener| listener[FOREIGN] == true)
                && balancer.pools.is_empty()
                && balancer.fields["tags"][0].is_null();
            if !has_only_what_was_made_by_hand {
                leaks.push(format!("{balancer:?}"));
            }
        }
        let neutron = self.cloud.with(|cloud| cloud.project.neutron.clone());
        let is_kept = |object: &Value| {
            let is_in_front_of_one = balancers.iter().any(|b| b.fields["vip_port_id"] == object["port_id"]);
            let is_marked = object["description"].as_str().unwrap().starts_with("Reserved");
            object[FOREIGN] == true || is_in_front_of_one || is_marked
        };
        let others = neutron.floating_ips.iter().chain(&neutron.security_groups);
        leaks.extend(others.filter(|object| !is_kept(object)).map(Value::to_string));
        leaks
    }
}
