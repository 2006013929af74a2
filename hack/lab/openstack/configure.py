"""configure.py LAB PORT: writes each service's configuration, and the first part of lab.json."""

import configparser
import copy
import json
import os
import shutil
import sys
from pathlib import Path

Sections = dict[str, dict[str, object]]


def mariadb(lab: Path, name: str) -> dict[str, object]:
    # Nova escapes its name filter only if the URL's scheme is mysql, as it is in a real cloud.
    url = f"mysql+pymysql://lab@localhost/{name}?unix_socket={lab}/mariadb/socket&charset=utf8"
    return {"connection": url, "max_pool_size": 20}


def services(lab: Path, keystone: str) -> dict[str, Sections]:
    data, packaged = lab / "data", Path(sys.prefix) / "etc"
    as_admin: dict[str, object] = {
        "auth_type": "password",
        "auth_url": keystone,
        "username": "admin",
        "password": "secret",
        "project_name": "admin",
        "user_domain_id": "default",
        "project_domain_id": "default",
        "region_name": "RegionOne",
        "valid_interfaces": "public",
    }

    def database(name: str) -> dict[str, object]:
        return {"connection": f"sqlite:///{data / name}.db"}

    def service(defaults: dict[str, object], **sections: dict[str, object]) -> Sections:
        return {
            "DEFAULT": {"transport_url": "fake://", "state_path": data, "host": "lab", **defaults},
            "oslo_concurrency": {"lock_path": data},
            "oslo_messaging_notifications": {"driver": "noop"},
            "keystone_authtoken": {
                **as_admin,
                "www_authenticate_uri": keystone,
                "interface": "public",
                "service_token_roles_required": True,
            },
            **sections,
        }

    no_audits = {"update_resources_interval": -1, "heal_instance_info_cache_interval": -1}
    keys: dict[str, object] = {"key_repository": data / "keys"}
    all_services = {
        "keystone": service(
            {},
            database=database("keystone"),
            fernet_tokens=keys,
            fernet_receipts=keys,
            credential=keys,
            identity={"password_hash_rounds": 4},
            cache={"enabled": True, "backend": "dogpile.cache.memory"},
        ),
        "placement": service({}, placement_database=database("placement")),
        "glance": service(
            {"enabled_backends": "file:file", "enabled_import_methods": "[]"},
            database=database("glance"),
            paste_deploy={"flavor": "keystone", "config_file": packaged / "glance/glance-api-paste.ini"},
            glance_store={"default_backend": "file"},
            file={"filesystem_store_datadir": data / "images"},
            os_glance_staging_store={"filesystem_store_datadir": data / "staging"},
            os_glance_tasks_store={"filesystem_store_datadir": data / "tasks"},
        ),
        "neutron": service(
            {
                "core_plugin": "ml2",
                "service_plugins": "router,network_ip_availability",
                "api_paste_config": packaged / "neutron/api-paste.ini",
                "notify_nova_on_port_status_changes": False,
                # Nova would read each port again after every change, which is much of Neutron's work.
                "notify_nova_on_port_data_changes": False,
                "dhcp_agent_notification": False,
                "router_auto_schedule": False,
                "network_auto_schedule": False,
                "rpc_workers": 0,
            },
            database=database("neutron"),
            ml2={
                "type_drivers": "flat,geneve",
                "tenant_network_types": "geneve",
                "project_network_types": "geneve",
                "mechanism_drivers": "agentless",
                "extension_drivers": "port_security",
            },
            ml2_type_geneve={"vni_ranges": "1:1000", "max_header_size": 38},
            quotas={"quota_driver": "neutron.db.quota.driver_null.DbQuotaDriverNull"},
            nova=as_admin,
        ),
        "nova": service(
            {"my_ip": "127.0.0.1", "compute_driver": "fake.FakeDriver", "service_down_time": 3600, **no_audits},
            # So few that a handful of servers spans several pages.
            api={"max_limit": 3},
            api_database=mariadb(lab, "nova_api"),
            database=mariadb(lab, "nova"),
            quota={"driver": "nova.quota.NoopQuotaDriver"},
            vnc={"enabled": False},
            service_user={**as_admin, "send_service_user_token": True},
            glance={"valid_interfaces": "public"},
            neutron=as_admin,
            placement=as_admin,
        ),
        "octavia": service(
            {},
            database=mariadb(lab, "octavia"),
            task_flow={"engine": "serial"},
            oslo_messaging={"topic": "octavia_prov"},
            api_settings={"enabled_provider_drivers": "amphora:amphora"},
            oslo_policy={"policy_file": lab / "etc/octavia-policy.yaml"},
            controller_worker={
                "amphora_driver": "amphora_noop_driver",
                "compute_driver": "compute_noop_driver",
                "image_driver": "image_noop_driver",
                "network_driver": "virtual_ports",
                "client_ca": data / "ca.pem",
            },
            certificates={
                "cert_manager": "noop_cert_manager",
                "ca_certificate": data / "ca.pem",
                "ca_private_key": data / "ca.key",
            },
            service_auth=as_admin,
            neutron=as_admin,
        ),
    }
    # Nova would otherwise honour a revoked token for five more minutes.
    all_services["nova"]["keystone_authtoken"]["token_cache_time"] = -1
    all_services["glance-api"] = all_services["glance"]
    return all_services


def carry_packets(lab: Path, all_services: dict[str, Sections]) -> None:
    """Puts Neutron on OVN and Nova's servers on its ports, and adds an Octavia whose load balancers work."""
    ovn: dict[str, object] = {f"ovn_{side}_connection": f"unix:/run/ovn/ovn{side}_db.sock" for side in ("nb", "sb")}

    neutron = all_services["neutron"]
    neutron["DEFAULT"]["service_plugins"] = "ovn-router,network_ip_availability"
    neutron["database"] = mariadb(lab, "neutron")
    neutron["ovn"] = ovn
    neutron["ml2"]["mechanism_drivers"] = "ovn"

    all_services["nova"]["DEFAULT"]["compute_driver"] = "hypervisor.Driver"

    octavia = all_services["packets"] = copy.deepcopy(all_services["octavia"])
    octavia["database"] = mariadb(lab, "packets")
    octavia["ovn"] = ovn
    octavia["api_settings"]["enabled_provider_drivers"] = "amphora:amphora,ovn:ovn"
    octavia["driver_agent"] = {"enabled_provider_agents": "ovn"}
    octavia["controller_worker"].update(
        amphora_driver="haproxy",
        compute_driver="compute_nova_driver",
        image_driver="image_glance_driver",
        network_driver="real_ports",
        amp_flavor_id="small",
        amp_image_tag="amphora",
        amp_active_wait_sec=1,
        amp_active_retries=120,
    )
    octavia["haproxy_amphora"] = {"base_path": "/run/amphorae", "base_cert_dir": "/run/amphorae/certificates"}
    for section in ("service_auth", "neutron"):
        octavia[section].update(username="amphorae", project_name="amphorae")
    for client in ("nova", "glance"):
        octavia[client] = {"region_name": "RegionOne"}


def main(lab: Path, port: int, packets: bool) -> None:
    kinds = ["identity", "compute", "network", "image", "placement", "load-balancer", "packets"]
    urls = {kind: f"http://127.0.0.1:{port + offset}" for offset, kind in enumerate(kinds)}
    urls["identity"] += "/v3"
    urls["compute"] += "/v2.1"
    (lab / "lab.json").write_text(json.dumps({"urls": urls, "packets": packets}))

    all_services = services(lab, urls["identity"])
    if packets:
        carry_packets(lab, all_services)
    for name, sections in all_services.items():
        config = configparser.ConfigParser(interpolation=None)
        config.read_dict(sections)
        with (lab / "etc" / f"{name}.conf").open("w") as file:
            config.write(file)
    # As by default before 2025.1, Octavia wants roles of its own.
    rule = "role:load-balancer_{} and project_id:%(project_id)s"
    policy = {f"load-balancer:{role}_and_owner": rule.format(role) for role in ("member", "observer")}
    (lab / "etc/octavia-policy.yaml").write_text(json.dumps(policy))
    shutil.copy(Path(sys.prefix) / "etc/nova/api-paste.ini", lab / "etc")

    # Neutron and Octavia find drivers through the entry points of whatever is on Python's path.
    package = lab / "etc" / "agentless-0.dist-info"
    package.mkdir(exist_ok=True)
    (package / "METADATA").write_text("Metadata-Version: 2.1\nName: agentless\nVersion: 0\n")
    (package / "entry_points.txt").write_text(
        "[neutron.ml2.mechanism_drivers]\nagentless = agentless:Driver\n"
        "[octavia.network.drivers]\nvirtual_ports = virtual_ports:driver\nreal_ports = amphora:network_driver\n"
        "[octavia.amphora.drivers]\nhaproxy = amphora:Driver\n"
    )


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]), bool(os.environ.get("PACKETS")))
