"""A Nova driver whose servers are network namespaces, named by their IDs, on their real Neutron ports.

A server runs nothing, and has its addresses as if from DHCP.
"""

from typing import Any

from hosts import Host, run
from nova.virt.fake import FakeDriver


def connect(port: Any) -> None:
    """OVN then claims the port, and Neutron calls it ACTIVE."""
    device = port["devname"]
    run(f"ovs-vsctl --may-exist add-port br-int {device} -- set Interface {device} external_ids:iface-id={port['id']}")


def disconnect(port: Any) -> None:
    run(f"ovs-vsctl --if-exists del-port br-int {port['devname']}")


class Driver(FakeDriver):  # type: ignore[misc]
    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.ports: dict[str, dict[str, Any]] = {}

    def spawn(self, context: Any, instance: Any, image: Any, *others: Any, network_info: Any, **options: Any) -> None:
        super().spawn(context, instance, image, *others, **options)
        Host(instance.uuid).create()
        self.ports[instance.uuid] = {}
        for port in network_info:
            self.attach_interface(context, instance, image, port)

    def destroy(self, context: Any, instance: Any, *others: Any, **options: Any) -> None:
        super().destroy(context, instance, *others, **options)
        if instance.uuid in self.ports:
            for port in list(self.ports[instance.uuid].values()):
                self.detach_interface(context, instance, port)
            del self.ports[instance.uuid]
            Host(instance.uuid).delete()

    def power_off(self, instance: Any, *others: Any, **options: Any) -> None:
        super().power_off(instance, *others, **options)
        for port in self.ports[instance.uuid].values():
            disconnect(port)

    def power_on(self, context: Any, instance: Any, *others: Any, **options: Any) -> None:
        super().power_on(context, instance, *others, **options)
        for port in self.ports[instance.uuid].values():
            connect(port)

    def attach_interface(self, _context: Any, instance: Any, _image: Any, port: Any) -> None:
        addresses, gateways = [], []
        for subnet in port["network"]["subnets"]:
            length = subnet["cidr"].split("/")[1]
            addresses += [f"{ip['address']}/{length}" for ip in subnet["ips"]]
            if gateway := subnet["gateway"]["address"]:
                gateways.append(gateway)
        mtu = port["network"]["meta"]["mtu"]
        Host(instance.uuid).add_interface(port["devname"], port["address"], mtu, addresses, gateways)
        self.ports[instance.uuid][port["id"]] = port
        connect(port)

    def detach_interface(self, _context: Any, instance: Any, port: Any) -> None:
        if self.ports.get(instance.uuid, {}).pop(port["id"], None):
            disconnect(port)
            Host(instance.uuid).remove_interface(port["devname"])
