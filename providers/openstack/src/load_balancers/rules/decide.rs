//! The plan for a Service that wants a load balancer.

use std::net::IpAddr;

use ccm_provider::load_balancer::{Error, Ingress, IpMode};
use serde_json::json;

use super::{
    Decision, Facts, floating_ip, is_ovn, listeners, security_group,
    shapes::{Shape, shapes, without_nulls},
    warnings,
};
use crate::load_balancers::{
    annotations::{ADDRESS, HEALTH_MONITOR, ID, OWNED_ID},
    change::{Change, NewListener, NewLoadBalancer, NewPool, Write},
    objects::{ERROR, LoadBalancer},
    ownership::Role,
    requests::Kind,
    wanted::Wanted,
};

pub fn ensure(facts: Facts, wanted: &Wanted) -> Result<Decision, Error> {
    let Facts { observation, lookups, .. } = facts;
    let mut decision = Decision::default();
    if facts.hosts.is_empty() {
        let outcome =
            if observation.balancer().is_some() { "its members stay as they are" } else { "none is made" };
        decision.plan.unavailable = Some(format!(
            "no node can be a member of the load balancer, so {outcome}. A node needs an address of the Service's \
             first IP family, must match any node-selector, and must not be excluded by a label"
        ));
        if observation.balancer().is_none() {
            return Ok(decision);
        }
    }
    if let Some(address) =
        lookups.ports.unguarded.filter(|_| wanted.is_restricted() && is_ovn(facts.config, observation))
    {
        return Err(Error::Refused(format!(
            "OVN cannot enforce source ranges, since port security is off for {address}"
        )));
    }
    floating_ip::check(facts, wanted)?;
    if wanted.is_monitor_implied {
        // With this, the Go controller keeps the monitor if it takes over.
        decision.plan.annotations.insert(HEALTH_MONITOR.into(), Some("true".into()));
    }

    let shapes = shapes(facts, wanted);
    let (openings, closings) = security_group::changes(facts, wanted);
    decision.changes.extend(openings);
    let Some((balancer, role)) = &observation.ownership.found else {
        decision.changes.push(create(facts, wanted, shapes));
        return Ok(decision);
    };
    if balancer.provisioning_status == ERROR {
        return Ok(Decision { changes: vec![discard(facts, balancer)?], ..Decision::default() });
    }

    decision.changes.extend(tag(facts, balancer, *role));
    decision.changes.extend(listeners::changes(facts, balancer, &shapes));
    decision.changes.extend(closings);
    let address = match role {
        Role::Owner => floating_ip::decide(facts, wanted, balancer, &mut decision),
        Role::Guest => {
            observation.floating_ip.as_ref().map(|ip| ip.floating_ip_address).or(balancer.vip_address)
        }
    };
    let is_unused = |other: &&LoadBalancer| !other.is_pending() && other.service_tags().count() <= 1;
    for LoadBalancer { id, .. } in observation.ownership.duplicates.iter().filter(is_unused) {
        let request = Kind::LoadBalancer.delete(id).with("cascade", true);
        decision
            .changes
            .push(Change::new(format!("delete the load balancer {id}, which was made twice"), request));
    }
    if let Some(address) = address {
        decision.plan.warnings.extend(warnings::about(facts, wanted, balancer, address));
        // A new address is not given out before it works. One that is out already is kept right.
        if decision.changes.is_empty() || facts.service.annotation(ADDRESS).is_some() {
            publish(facts, wanted, balancer, address, &mut decision);
        }
    }
    Ok(decision)
}

fn create(facts: Facts, wanted: &Wanted, shapes: Vec<Shape>) -> Change {
    let names = &facts.observation.names;
    let network = wanted.networks.network.as_ref().filter(|_| wanted.vip_port.is_none());
    let fields = json!({"name": names.balancer, "description": names.description,
        "tags": [names.balancer, names.owner_tag], "provider": facts.config.provider,
        "flavor_id": wanted.flavor, "availability_zone": wanted.zone,
        "vip_port_id": wanted.vip_port, "vip_subnet_id": facts.lookups.vip_subnet, "vip_network_id": network,
        "vip_address": wanted.requested_ip.filter(|_| wanted.is_internal)});
    let listener = |shape: Shape| NewListener {
        fields: shape.listener.with(json!({})),
        default_pool: NewPool {
            fields: shape.pool.with(json!({})),
            members: shape.members,
            healthmonitor: shape.monitor.map(|monitor| monitor.with(json!({}))),
        },
    };
    let listeners =
        if facts.config.is_serial { Vec::new() } else { shapes.into_iter().map(listener).collect() };
    let balancer = NewLoadBalancer { fields: without_nulls(fields), listeners };
    Change::new(format!("create the load balancer {}", names.balancer), Write::Create(Box::new(balancer)))
}

/// Clients may depend on the address of one that was ever published, so that one is never made again.
fn discard(facts: Facts, balancer: &LoadBalancer) -> Result<Change, Error> {
    let Facts { service, observation, .. } = facts;
    let id = &balancer.id;
    let was_published = match service.annotation(ID) {
        Some(published) => published == id,
        None => !service.ingress.is_empty() || service.annotation(ADDRESS).is_some(),
    };
    let is_only_ours = observation.role() == Some(Role::Owner) && balancer.service_tags().count() <= 1;
    if was_published || !is_only_ours || observation.floating_ip.is_some() {
        return Err(Error::Failed(format!(
            "the load balancer {id} is in ERROR, and takes no change. It is kept, since its address may be in use. Ask \
             the cloud's administrator for `openstack loadbalancer failover {id}`"
        )));
    }
    let request = Kind::LoadBalancer.delete(id).with("cascade", true);
    Ok(Change::new(format!("replace the load balancer {id}, which is in ERROR"), Write::Discard(request)))
}

fn tag(facts: Facts, balancer: &LoadBalancer, role: Role) -> Option<Change> {
    let names = &facts.observation.names;
    let mut missing = vec![&names.balancer];
    missing.extend((role == Role::Owner).then_some(&names.owner_tag));
    missing.retain(|tag| !balancer.has_tag(tag));
    let tags = Vec::from_iter(balancer.tags.iter().chain(missing.iter().copied()));
    let request = Kind::LoadBalancer.update(&balancer.id, &json!({"loadbalancer": {"tags": tags}}));
    (!missing.is_empty())
        .then(|| Change::new(format!("tag the load balancer {} as this Service's", balancer.id), request))
}

fn publish(facts: Facts, wanted: &Wanted, balancer: &LoadBalancer, address: IpAddr, decision: &mut Decision) {
    let owned = (facts.observation.role() == Some(Role::Owner)).then(|| balancer.id.clone());
    let annotations =
        [(ID, Some(balancer.id.clone())), (ADDRESS, Some(address.to_string())), (OWNED_ID, owned)];
    decision.plan.annotations.extend(annotations.map(|(key, value)| (key.to_owned(), value)));
    let ingress = match (&wanted.hostname, wanted.proxy, &facts.config.hostname_suffix) {
        (Some(name), ..) => Ingress::hostname(name),
        (None, Some(_), Some(suffix)) if address.is_ipv4() => {
            Ingress::hostname(format!("{address}.{suffix}"))
        }
        // kube-proxy would otherwise bypass the load balancer, and the pods would get no PROXY header.
        (None, Some(_), _) => Ingress::ip(address, IpMode::Proxy),
        (None, None, _) => Ingress::ip(address, IpMode::Vip),
    };
    decision.plan.ingress = Some(vec![ingress]);
}
