"""configure.py LAB PORT: writes each service's configuration, and the first part of lab.json."""

import configparser
import json
import shutil
import sys
from pathlib import Path

Sections = dict[str, dict[str, object]]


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

    def mariadb(name: str) -> dict[str, object]:
        # Nova escapes its name filter only if the URL's scheme is mysql, as it is in a real cloud.
        return {"connection": f"mysql+pymysql://lab@localhost/{name}?unix_socket={lab}/mariadb/socket&charset=utf8"}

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
                "dhcp_agent_notification": False,
                "router_auto_schedule": False,
                "network_auto_schedule": False,
                "rpc_workers": 0,
            },
            database=database("neutron"),
            ml2={
                "type_drivers": "flat,vxlan",
                "tenant_network_types": "vxlan",
                "project_network_types": "vxlan",
                "mechanism_drivers": "agentless",
                "extension_drivers": "port_security",
            },
            ml2_type_vxlan={"vni_ranges": "1:100"},
            quotas={"quota_driver": "neutron.db.quota.driver_null.DbQuotaDriverNull"},
            nova=as_admin,
        ),
        "nova": service(
            {"my_ip": "127.0.0.1", "compute_driver": "fake.FakeDriver", "service_down_time": 3600},
            # So few that a handful of servers spans several pages.
            api={"max_limit": 3},
            api_database=mariadb("nova_api"),
            database=mariadb("nova"),
            quota={"driver": "nova.quota.NoopQuotaDriver"},
            vnc={"enabled": False},
            service_user={**as_admin, "send_service_user_token": True},
            glance={"valid_interfaces": "public"},
            neutron=as_admin,
            placement=as_admin,
        ),
        "octavia": service(
            {},
            database={**mariadb("octavia"), "max_pool_size": 20},
            task_flow={"engine": "serial"},
            oslo_messaging={"topic": "octavia_prov"},
            api_settings={"enabled_provider_drivers": "amphora:amphora"},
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


def main(lab: Path, port: int) -> None:
    paths = {"identity": "/v3", "compute": "/v2.1", "network": "", "image": "", "placement": "", "load-balancer": ""}
    urls = {kind: f"http://127.0.0.1:{port + offset}{path}" for offset, (kind, path) in enumerate(paths.items())}
    (lab / "lab.json").write_text(json.dumps({"urls": urls}))

    for name, sections in services(lab, urls["identity"]).items():
        config = configparser.ConfigParser(interpolation=None)
        config.read_dict(sections)
        with (lab / "etc" / f"{name}.conf").open("w") as file:
            config.write(file)
    shutil.copy(Path(sys.prefix) / "etc/nova/api-paste.ini", lab / "etc")

    # Neutron and Octavia find drivers through the entry points of whatever is on Python's path.
    package = lab / "etc" / "agentless-0.dist-info"
    package.mkdir(exist_ok=True)
    (package / "METADATA").write_text("Metadata-Version: 2.1\nName: agentless\nVersion: 0\n")
    (package / "entry_points.txt").write_text(
        "[neutron.ml2.mechanism_drivers]\nagentless = agentless:Driver\n"
        "[octavia.network.drivers]\nvirtual_ports = virtual_ports:driver\n"
    )


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]))
