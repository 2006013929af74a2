"""Octavia's own amphora driver, with a stand-in for the agent that runs in an amphora.

Octavia boots the server, plugs its ports and writes HAProxy's configuration. The agent here runs HAProxy in the
server's network namespace. It has no IPVS, so a UDP or SCTP listener fails.
"""

import functools
import json
import logging
import os
import shutil
import signal
import time
from pathlib import Path
from typing import Any

from hosts import Host, run
from octavia.amphorae.backends.utils.haproxy_query import HAProxyQuery
from octavia.amphorae.drivers.haproxy.exceptions import InternalServerError
from octavia.amphorae.drivers.haproxy.rest_api_driver import HaproxyAmphoraLoadBalancerDriver
from octavia.amphorae.drivers.health.heartbeat_udp import UpdateHealthDb
from octavia.network.drivers.neutron.allowed_address_pairs import AllowedAddressPairsDriver
from oslo_config.cfg import CONF


class HAProxy:
    """The master process of one load balancer. The paths are those that Octavia's template names."""

    def __init__(self, balancer: str) -> None:
        self.folder = Path(CONF.haproxy_amphora.base_path, balancer)
        self.folder.mkdir(parents=True, exist_ok=True)
        self.config = self.folder / "haproxy.cfg"
        self.master = self.folder / "haproxy.pid"
        self.amphora = self.folder / "amphora"
        self.statistics = HAProxyQuery(f"{self.folder}.sock")

    def configure(self, text: str) -> None:
        staged = self.config.with_suffix(".new")
        staged.write_text(text)
        run(f"haproxy -c -q -f {staged}")
        staged.replace(self.config)

    def start(self, amphora: Any) -> None:
        if not self.master.exists():
            (self.folder / "servers-state").write_text("1\n")
            # Octavia's own limit on connections needs more open files than a process is commonly allowed.
            self.amphora.write_text(amphora.id)
            Host(amphora.compute_id).run(f"haproxy -W -D -n 400 -f {self.config} -p {self.master}")

    def reload(self) -> None:
        """The old worker keeps its connections, and the new one starts from what the monitors have seen."""
        old = self.worker()
        self.statistics.save_state(str(self.folder / "servers-state"))
        self.signal(signal.SIGUSR2)
        deadline = time.monotonic() + 60
        while self.worker() == old:
            if time.monotonic() > deadline:
                raise InternalServerError()
            time.sleep(0.05)

    def stop(self) -> None:
        if self.master.exists():
            self.signal(signal.SIGTERM)
        shutil.rmtree(self.folder)

    def worker(self) -> str:
        return str(self.statistics.show_info()["Pid"])

    def signal(self, number: int) -> None:
        os.kill(int(self.master.read_text()), number)


def heartbeat(folder: Path) -> dict[str, Any]:
    statistics = HAProxyQuery(f"{folder}.sock")
    frontends = [row for row in statistics.show_stat() if row["svname"] == "FRONTEND"]
    return {
        "id": (folder / "amphora").read_text(),
        "ver": 3,
        "recv_time": time.time(),
        "listeners": {row["pxname"]: {"status": row["status"]} for row in frontends},
        "pools": statistics.get_pool_status(),
    }


def send_heartbeats() -> None:
    """Gives Octavia's health manager what each HAProxy says, and that sets the operating statuses."""
    health_manager = UpdateHealthDb()
    while True:
        time.sleep(5)
        for master in Path(CONF.haproxy_amphora.base_path).glob("*/haproxy.pid"):
            try:
                health_manager.update_health(heartbeat(master.parent), "lab")
            except Exception as error:  # Octavia raises no narrower kind for an HAProxy that has just stopped.
                logging.getLogger(__name__).warning("no heartbeat from %s: %s", master.parent.name, error)


def certificate(balancer: str, name: str) -> Path:
    folder = Path(CONF.haproxy_amphora.base_cert_dir, balancer)
    folder.mkdir(parents=True, exist_ok=True)
    return folder / name


def device_with(host: Host, mac: str) -> str:
    links = json.loads(host.run("ip -json link"))
    return str(next(link["ifname"] for link in links if link["address"] == mac))


def with_prefix(address: dict[str, str]) -> str:
    return f"{address['ip_address']}/{address['subnet_cidr'].split('/')[1]}"


class Agent:
    """The calls of Octavia's REST client."""

    def get_api_version(self, _amphora: Any, **_: Any) -> dict[str, str]:
        return {"api_version": "1.0"}

    def get_info(self, _amphora: Any, **_: Any) -> dict[str, str]:
        return {"haproxy_version": run("haproxy -v").split()[2]}

    def get_details(self, _amphora: Any) -> dict[str, str]:
        return {}

    def plug_vip(self, amphora: Any, vip: str, network: dict[str, Any]) -> None:
        host = Host(amphora.compute_id)
        device = device_with(host, network["mac_address"])
        for each in [{**network, "ip_address": vip}, *network["additional_vips"]]:
            # As a deprecated address, it is the source of a connection to a member only if there is no other.
            host.run(f"ip address replace {with_prefix(each)} dev {device} preferred_lft 0")
            if each["gateway"]:
                host.run(f"ip route replace default via {each['gateway']} dev {device}")

    def plug_network(self, amphora: Any, port: dict[str, Any]) -> None:
        """A port that is there already gets another address for members in another subnet of its network."""
        host = Host(amphora.compute_id)
        device = device_with(host, port["mac_address"])
        for each in port["fixed_ips"]:
            host.run(f"ip address replace {with_prefix(each)} dev {device}")

    def upload_config(self, _amphora: Any, balancer: str, config: str, **_: Any) -> None:
        fault = Path(os.environ["LAB"], f"fail-next-push-{balancer}")
        if fault.exists():
            fault.unlink()
            raise InternalServerError()
        HAProxy(balancer).configure(config)

    def start_listener(self, amphora: Any, balancer: str, *_: Any) -> None:
        HAProxy(balancer).start(amphora)

    def reload_listener(self, amphora: Any, balancer: str, *_: Any, **__: Any) -> None:
        haproxy = HAProxy(balancer)
        if haproxy.master.exists():
            haproxy.reload()
        else:
            haproxy.start(amphora)

    def delete_listener(self, _amphora: Any, balancer: str) -> None:
        HAProxy(balancer).stop()

    def get_cert_md5sum(self, *_: Any, **__: Any) -> None:
        """So each certificate is sent again."""

    def upload_cert_pem(self, _amphora: Any, balancer: str, name: str, content: bytes) -> None:
        certificate(balancer, name).write_bytes(content)

    def delete_cert_pem(self, _amphora: Any, balancer: str, name: str) -> None:
        certificate(balancer, name).unlink(missing_ok=True)


class Driver(HaproxyAmphoraLoadBalancerDriver):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.clients = {"base": Agent(), "1.0": Agent()}


@functools.cache
def network_driver() -> Any:
    """Octavia's own. It asks for one in every task, and making one takes five calls to Neutron."""
    return AllowedAddressPairsDriver()
