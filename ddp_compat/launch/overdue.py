"""Say why a rank is still waiting to start. This runs in a thread, or in a process of its own."""

import json
import sys
import threading
from typing import Any, Dict

from ..core.callsite import Line
from ..core.findings import EXPLAINED, Finding, deliver
from . import arrivals, roll_call
from .address import Address

_LAUNCHED = (
    "A launcher started this process: check that it runs on every machine, that all agree on the"
    " number of machines and ranks, and that every rank reaches init_process_group."
)
_NOT_LAUNCHED = (
    "No launcher seems to have started this process, and WORLD_SIZE starts no ranks by itself."
    " To start them all, use: "
)


def watch(facts: Dict[str, Any], over: threading.Event) -> None:
    """Report the wait unless it is over in time. One rank speaks for its machine."""
    if over.wait(facts["seconds"]):
        return
    address = Address(*facts["address"])
    with roll_call.claim(address, "speaker") as speaker:
        if speaker is None or facts["suspicion"]:
            _report(address, facts)
            over.wait()


def watch_from_own_process() -> None:
    """Watch until standard input closes. The rank holds it open, so we cannot outlive the rank."""
    arguments = json.loads(sys.argv[1]), threading.Event()
    threading.Thread(target=watch, args=arguments, daemon=True).start()
    sys.stdin.read()


def _report(address: Address, facts: Dict[str, Any]) -> None:
    kind = "rendezvous-overdue"
    cause, fix = arrivals.describe(address, facts["backend"], facts["connections_per_rank"])
    if facts["suspicion"]:
        kind, why, fix = facts["suspicion"]
        cause += " " + why
    elif not fix:
        fix = _LAUNCHED if facts["launched"] else _NOT_LAUNCHED + facts["command"]
    cause = (
        f"It has waited {facts['seconds']:g} s in init_process_group, and keeps waiting. {cause}"
    )
    place = Line(*facts["line"])
    deliver(Finding.here("rendezvous", kind, cause, fix, EXPLAINED, at=place, ranks=[address.rank]))
