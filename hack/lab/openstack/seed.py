"""seed.py accounts|resources LAB: fills the lab through its public APIs."""

import json
import sys
from pathlib import Path
from typing import Any

from keystoneauth1.identity.v3 import Password
from keystoneauth1.session import Session


class User:
    def __init__(self, name: str, keystone: str) -> None:
        domains = {"user_domain_id": "default", "project_domain_id": "default"}
        self.session = Session(Password(keystone, username=name, password="secret", project_name=name, **domains))

    def create(self, collection: str, kind: str, **fields: Any) -> str:
        return str(self.session.post(collection, json={kind: fields}).json()[kind]["id"])


def accounts(urls: dict[str, str]) -> dict[str, str]:
    keystone = urls["identity"]
    admin = User("admin", keystone)
    for kind in ("compute", "network", "image", "placement", "load-balancer"):
        service = admin.create(f"{keystone}/services", "service", type=kind, name=kind)
        place = {"interface": "public", "region_id": "RegionOne", "url": urls[kind]}
        admin.create(f"{keystone}/endpoints", "endpoint", service_id=service, **place)

    roles = {role["name"]: role["id"] for role in admin.session.get(f"{keystone}/roles").json()["roles"]}
    grants = [(admin.session.get_project_id(), admin.session.get_user_id(), "service")]
    for name in ("k8s", "other"):
        project = admin.create(f"{keystone}/projects", "project", name=name, domain_id="default")
        user = admin.create(f"{keystone}/users", "user", name=name, domain_id="default", password="secret")
        grants.append((project, user, "member"))
    for project, user, role in grants:
        admin.session.put(f"{keystone}/projects/{project}/users/{user}/roles/{roles[role]}")
    return {name: grant[1] for name, grant in zip(("admin_user", "k8s_user", "other_user"), grants, strict=True)}


def resources(urls: dict[str, str]) -> dict[str, str]:
    admin, tenant = User("admin", urls["identity"]), User("k8s", urls["identity"])
    nova, neutron, images = urls["compute"], urls["network"] + "/v2.0", urls["image"] + "/v2/images"

    blank = {"name": "blank", "disk_format": "raw", "container_format": "bare", "visibility": "public"}
    image = admin.session.post(images, json=blank).json()["id"]
    admin.session.put(f"{images}/{image}/file", data=bytes(512), headers={"Content-Type": "application/octet-stream"})
    flavor = admin.create(f"{nova}/flavors", "flavor", name="m1.small", ram=256, vcpus=1, disk=1)
    zone = admin.create(f"{nova}/os-aggregates", "aggregate", name="zone", availability_zone="Zürich Süd")
    admin.session.post(f"{nova}/os-aggregates/{zone}/action", json={"add_host": {"host": "lab"}})

    # Neutron's migrations would have added these, and its models do not.
    for family in ("IPv4", "IPv6"):
        rule = {"direction": "egress", "ethertype": family, "used_in_default_sg": True, "used_in_non_default_sg": True}
        admin.create(f"{neutron}/default-security-group-rules", "default_security_group_rule", **rule)

    public = admin.create(f"{neutron}/networks", "network", name="public", **{"router:external": True})
    admin.create(f"{neutron}/subnets", "subnet", network_id=public, ip_version=4, cidr="203.0.113.0/24")
    private = tenant.create(f"{neutron}/networks", "network", name="private")
    router = tenant.create(f"{neutron}/routers", "router", external_gateway_info={"network_id": public})
    facts = {"image": image, "flavor": flavor, "public_network": public, "private_network": private}
    facts["router"] = router
    # Neutron picks addresses at random, so those from 200 on are kept free for tests that name one.
    ranges: dict[int, dict[str, Any]] = {
        4: {"cidr": "10.0.0.0/24", "allocation_pools": [{"start": "10.0.0.2", "end": "10.0.0.199"}]},
        6: {"cidr": "fd00:10::/64"},
    }
    for version, fields in ranges.items():
        subnet = tenant.create(f"{neutron}/subnets", "subnet", network_id=private, ip_version=version, **fields)
        tenant.session.put(f"{neutron}/routers/{router}/add_router_interface", json={"subnet_id": subnet})
        facts[f"subnet_v{version}"] = subnet
    return facts


def main(stage: str, lab: Path) -> None:
    facts = json.loads((lab / "lab.json").read_text())
    facts.update({"accounts": accounts, "resources": resources}[stage](facts["urls"]))
    (lab / "lab.json").write_text(json.dumps(facts, indent=2))


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
