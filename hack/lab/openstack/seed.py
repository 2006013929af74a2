"""seed.py LAB accounts | resources | project NAME: fills the lab through its public APIs."""

import json
import sys
from pathlib import Path
from typing import Any

from hosts import Host, run
from keystoneauth1.identity.v3 import Password
from keystoneauth1.session import Session

Facts = dict[str, Any]

# Beyond the external network's gateway: in each family, one for a friend and one for a stranger.
CLIENTS = ["198.51.100.10/32", "198.51.100.200/32", "2001:db8:1::10/128", "2001:db8:2::200/128"]


class User:
    def __init__(self, name: str, facts: Facts) -> None:
        keystone = facts["urls"]["identity"]
        domains = {"user_domain_id": "default", "project_domain_id": "default"}
        self.session = Session(Password(keystone, username=name, password="secret", project_name=name, **domains))

    def create(self, collection: str, kind: str, **fields: Any) -> str:
        return str(self.session.post(collection, json={kind: fields}).json()[kind]["id"])


def grant(admin: User, keystone: str, project: str, user: str, role: str) -> None:
    role_id = admin.session.get(f"{keystone}/roles?name={role}").json()["roles"][0]["id"]
    admin.session.put(f"{keystone}/projects/{project}/users/{user}/roles/{role_id}")


def add_account(admin: User, keystone: str, name: str, role: str = "member") -> str:
    """A project and a user of one name. Returns the user's ID."""
    project = admin.create(f"{keystone}/projects", "project", name=name, domain_id="default")
    user = admin.create(f"{keystone}/users", "user", name=name, domain_id="default", password="secret")
    grant(admin, keystone, project, user, role)
    grant(admin, keystone, project, user, "load-balancer_member")
    return user


def accounts(facts: Facts) -> None:
    admin, urls = User("admin", facts), facts["urls"]
    keystone = urls["identity"]
    regions = {"RegionOne": urls}
    if facts["packets"]:
        admin.create(f"{keystone}/regions", "region", id="Packets")
        regions["Packets"] = {**urls, "load-balancer": urls["packets"]}
    for kind in ("compute", "network", "image", "placement", "load-balancer"):
        service = admin.create(f"{keystone}/services", "service", type=kind, name=kind)
        for region, places in regions.items():
            place = {"interface": "public", "region_id": region, "url": places[kind]}
            admin.create(f"{keystone}/endpoints", "endpoint", service_id=service, **place)
    grant(admin, keystone, admin.session.get_project_id(), admin.session.get_user_id(), "service")
    admin.create(f"{keystone}/roles", "role", name="load-balancer_member")
    add_account(admin, keystone, "other")
    add_account(admin, keystone, "amphorae", "admin")


def resources(facts: Facts) -> Facts:
    admin, urls = User("admin", facts), facts["urls"]
    nova, neutron, images = urls["compute"], urls["network"] + "/v2.0", urls["image"] + "/v2/images"

    blank = {"name": "blank", "disk_format": "raw", "container_format": "bare", "visibility": "public"}
    image = admin.session.post(images, json={**blank, "tags": ["amphora"]}).json()["id"]
    admin.session.put(f"{images}/{image}/file", data=bytes(512), headers={"Content-Type": "application/octet-stream"})
    flavor = admin.create(f"{nova}/flavors", "flavor", id="small", name="m1.small", ram=256, vcpus=1, disk=1)
    zone = admin.create(f"{nova}/os-aggregates", "aggregate", name="zone", availability_zone="Zürich Süd")
    admin.session.post(f"{nova}/os-aggregates/{zone}/action", json={"add_host": {"host": "lab"}})

    external = {"router:external": True, "provider:network_type": "flat", "provider:physical_network": "public"}
    public = admin.create(f"{neutron}/networks", "network", name="public", **external)
    admin.create(f"{neutron}/subnets", "subnet", network_id=public, ip_version=4, cidr="203.0.113.0/24")
    ipv6 = {"cidr": "2001:db8::/64", "gateway_ip": "2001:db8::1"}
    admin.create(f"{neutron}/subnets", "subnet", network_id=public, ip_version=6, **ipv6)

    if facts["packets"]:
        # Nova boots an amphora on the only network that its project has.
        octavia = User("amphorae", facts)
        management = octavia.create(f"{neutron}/networks", "network", name="amphorae")
        subnet = {"ip_version": 4, "cidr": "172.31.0.0/24", "gateway_ip": None}
        octavia.create(f"{neutron}/subnets", "subnet", network_id=management, **subnet)
        outside = Host("outside")
        outside.create()
        outside.add_interface("outside", "02:00:00:00:00:01", 1442, ["203.0.113.1/24", "2001:db8::1/64", *CLIENTS], [])
        run("ovs-vsctl add-port br-ex outside")
    else:
        # Neutron's migrations would have added these, and its models do not.
        for family in ("IPv4", "IPv6"):
            uses = {"used_in_default_sg": True, "used_in_non_default_sg": True}
            rule = {"direction": "egress", "ethertype": family, **uses}
            admin.create(f"{neutron}/default-security-group-rules", "default_security_group_rule", **rule)
    return {"image": image, "flavor": flavor, "public_network": public}


def project(facts: Facts, name: str, prefix_v4: str) -> Facts:
    """An account, with a network of both families behind a router."""
    user = add_account(User("admin", facts), facts["urls"]["identity"], name)
    tenant, neutron = User(name, facts), facts["urls"]["network"] + "/v2.0"
    network = tenant.create(f"{neutron}/networks", "network", name="private")
    gateway = {"external_gateway_info": {"network_id": facts["public_network"]}}
    router = tenant.session.post(f"{neutron}/routers", json={"router": gateway}).json()["router"]
    outer = [fixed["ip_address"] for fixed in router["external_gateway_info"]["external_fixed_ips"]]
    outer_v4, outer_v6 = sorted(outer, key=lambda address: ":" in address)
    # IPv6 is routed without translation, so each project needs a range of its own.
    prefix_v6 = f"fd00:10:0:{outer_v4.split('.')[3]}::"
    ranges: dict[int, dict[str, Any]] = {
        # Neutron picks addresses at random, so those from 200 on are kept free for tests that name one.
        # From 26 on, no address is the start of another. OVN's provider would take 10.0.0.30 for 10.0.0.3.
        4: {"cidr": f"{prefix_v4}.0/24", "allocation_pools": [{"start": f"{prefix_v4}.26", "end": f"{prefix_v4}.199"}]},
        6: {"cidr": f"{prefix_v6}/64", "gateway_ip": f"{prefix_v6}1"},
    }
    made = {"user": user, "private_network": network, "router": router["id"]}
    for version, fields in ranges.items():
        subnet = tenant.create(f"{neutron}/subnets", "subnet", network_id=network, ip_version=version, **fields)
        tenant.session.put(f"{neutron}/routers/{router['id']}/add_router_interface", json={"subnet_id": subnet})
        made[f"subnet_v{version}"] = subnet
    if facts["packets"]:
        Host("outside").run(f"ip route add {prefix_v6}/64 via {outer_v6}")
    return made


def main(lab: Path, stage: str, name: str = "lab", prefix_v4: str = "10.0.0") -> None:
    facts = json.loads((lab / "lab.json").read_text())
    if stage == "accounts":
        accounts(facts)
    elif stage == "resources":
        facts.update(resources(facts))
    else:
        facts.update(project(facts, name, prefix_v4))
    (lab / f"{name}.json").write_text(json.dumps(facts, indent=2))


if __name__ == "__main__":
    main(Path(sys.argv[1]), *sys.argv[2:])
