"""Octavia's driver agent, which here ignores the status of a deleted listener, as it does that of a deleted pool.

OVN's provider reports on every listener when a member's health changes. If one is deleted just then, Octavia refuses
the report, and the provider repeats it for ten minutes. Meanwhile it handles no monitor and no floating IP of any
project, so one test would fail the others.
"""

from contextlib import suppress
from typing import Any

from octavia.cmd.driver_agent import main
from octavia.common.exceptions import NotFound
from octavia.db.repositories import ListenerRepository

update = ListenerRepository.update


def update_if_present(*arguments: Any, **fields: Any) -> None:
    with suppress(NotFound):
        update(*arguments, **fields)


if __name__ == "__main__":
    ListenerRepository.update = update_if_present
    main()
