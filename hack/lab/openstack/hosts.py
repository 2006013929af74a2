"""The lab's hosts. Each is a network namespace, with cables to Open vSwitch."""

import subprocess
from contextlib import suppress
from dataclasses import dataclass
from os import kill
from signal import SIGKILL


def run(command: str) -> str:
    return subprocess.run(command.split(), check=True, stdout=subprocess.PIPE, text=True).stdout


@dataclass
class Host:
    name: str

    def run(self, command: str) -> str:
        return run(f"nsenter --net=/run/netns/{self.name} {command}")

    def create(self) -> None:
        run(f"ip netns add {self.name}")
        self.run("sysctl --quiet --write net.ipv6.conf.default.accept_dad=0 net.ipv6.conf.default.accept_ra=0")
        self.run("ip link set lo up")

    def delete(self) -> None:
        """With those of the lab's processes that run on it."""
        for process in run(f"ip netns pids {self.name}").split():
            with suppress(ProcessLookupError):
                kill(int(process), SIGKILL)
        run(f"ip netns delete {self.name}")

    def add_interface(self, device: str, mac: str, mtu: int, addresses: list[str], gateways: list[str]) -> None:
        """The cable's other end has the same name. A host's first gateway is the one that it uses."""
        run(f"ip -netns switch link add {device} up type veth peer {device} netns {self.name}")
        # A datapath in user space would pass on the checksums that the kernel has left unfinished.
        self.run(f"ethtool --offload {device} tx off")
        self.run(f"ip link set {device} address {mac} mtu {mtu} up")
        for address in addresses:
            self.run(f"ip address add {address} dev {device}")
        position = len(self.run("ip -oneline link").splitlines())
        for gateway in gateways:
            self.run(f"ip route append default via {gateway} dev {device} metric {position}")

    def remove_interface(self, device: str) -> None:
        run(f"ip -netns switch link delete {device}")
