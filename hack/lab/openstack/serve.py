"""serve.py SERVICE PORT LAB: runs one service in this process, on loopback."""

import importlib
import os
import sqlite3
import sys
import threading
import time
from pathlib import Path
from typing import Any

APPLICATIONS = {
    "keystone": "keystone.wsgi.api",
    "placement": "placement.wsgi.api",
    "glance": "glance.wsgi.api",
    "neutron": "neutron.wsgi.api",
    "nova": "nova.wsgi.osapi_compute",
}


def let_threads_share_sqlite() -> None:
    """SQLite fails a transaction that reads and then writes if another wrote in between, so
    transactions are made to begin at their first write, where they can wait their turn."""
    from sqlalchemy import Engine, event

    def on_connect(connection: Any, _record: Any) -> None:
        if isinstance(connection, sqlite3.Connection):
            connection.executescript("PRAGMA busy_timeout=120000; PRAGMA journal_mode=WAL; PRAGMA synchronous=OFF")

    def on_statement(connection: Any, cursor: Any, statement: str, parameters: Any, *_: Any) -> tuple[str, Any]:
        if connection.dialect.name != "sqlite":
            return statement, parameters
        is_write = statement.lstrip().upper().startswith(("INSERT", "UPDATE", "DELETE", "SAVEPOINT"))
        if is_write and not cursor.connection.in_transaction:
            cursor.execute("BEGIN IMMEDIATE")
        return ("SELECT 1" if statement == "BEGIN" else statement), parameters

    event.listen(Engine, "connect", on_connect)
    event.listen(Engine, "before_cursor_execute", on_statement, retval=True)


def create_neutron_tables(lab: str) -> None:
    """From the models, because Neutron's migrations do not run on SQLite."""
    from neutron.db.migration.models import head
    from sqlalchemy import create_engine

    head.get_metadata().create_all(create_engine(f"sqlite:///{lab}/data/neutron.db"))


def start_nova_workers() -> list[Any]:
    """Beside the API, since the fake message bus reaches no other process."""
    from nova import context, virt
    from nova.compute import rpcapi
    from nova.objects import host_mapping
    from nova.service import Service

    # Nova looks for a driver only in its own package.
    virt.__path__.append(str(Path(__file__).parent))
    workers = []
    for binary, options in [
        ("nova-conductor", {"topic": "conductor"}),
        ("nova-scheduler", {"topic": "scheduler"}),
        ("nova-compute", {"topic": rpcapi.RPC_TOPIC, "topic_alt": rpcapi.RPC_TOPIC_ALT}),
    ]:
        workers.append(Service.create(binary=binary, **options))
        workers[-1].start()
    host_mapping.discover_hosts(context.get_admin_context())
    return workers


class Delayed:
    """Holds each of Octavia's changes back in its own thread, as a real amphora would."""

    def __init__(self, worker: Any, seconds: Path) -> None:
        self.worker, self.seconds = worker, seconds

    def __getattr__(self, change: str) -> Any:
        time.sleep(float(self.seconds.read_text()))
        return getattr(self.worker, change)


def start_octavia(lab: str, name: str) -> tuple[Any, list[Any]]:
    """The API and its worker."""
    from octavia.api.app import setup_app
    from oslo_config.cfg import CONF

    application = setup_app(argv=["octavia", "--config-file", f"{lab}/etc/{name}.conf"])
    consumer = importlib.import_module("octavia.controller.queue.v2.consumer").ConsumerService(0, CONF)
    consumer.run()
    consumer.endpoints[0].worker = Delayed(consumer.endpoints[0].worker, Path(lab, "octavia-seconds"))
    if name == "packets":
        threading.Thread(target=importlib.import_module("amphora").send_heartbeats, daemon=True).start()
    return with_outages(application, Path(lab)), [consumer]


def with_outages(application: Any, lab: Path) -> Any:
    """Answers as a gateway in front of a stopped service does, to those clients that a file names."""

    def answer(request: dict[str, Any], respond: Any) -> Any:
        client = request.get("HTTP_USER_AGENT", "").split(" ")[0]
        if not (lab / f"octavia-down-for-{client}").exists():
            return application(request, respond)
        respond("503 Service Unavailable", [])
        return [b""]

    return answer


def with_access_log(application: Any, log: Path) -> Any:
    def logged(request: dict[str, Any], respond: Any) -> Any:
        with log.open("a") as file:
            file.write(f"{request['REQUEST_METHOD']} {request['REQUEST_URI']} {request.get('HTTP_USER_AGENT')}\n")
        return application(request, respond)

    return logged


def main(service: str, port: int, lab: str) -> None:
    # Each service parses the command line as it is imported.
    del sys.argv[1:]
    if service == "nova":
        importlib.import_module("nova.monkey_patch").patch(backend="threading")
    else:
        let_threads_share_sqlite()
    if service == "neutron" and not os.environ.get("PACKETS"):
        create_neutron_tables(lab)
    if service in ("octavia", "packets"):
        application, _workers = start_octavia(lab, service)
    else:
        application = importlib.import_module(APPLICATIONS[service]).application
        _workers = start_nova_workers() if service == "nova" else []
    application = with_access_log(application, Path(lab, "access.log"))

    from cheroot.wsgi import Server

    Server(("127.0.0.1", port), application, numthreads=16, request_queue_size=128, timeout=120).start()


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]), sys.argv[3])
