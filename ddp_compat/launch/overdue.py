"""Say why a rank is still waiting to start. It runs in a thread or, given arguments, on its own."""

import json
import sys
import threading
from typing import Any, Dict

from ..core.callsite import Line
from ..core.findings import EXPLAINED, Finding, deliver
from . import arrivals
from .address import Address


def report(facts: Dict[str, Any]) -> None:
    address = Address(*facts["address"])
    if facts["launched"]:
        origin = "A launcher started this process: check that it runs on every machine, and that"
        origin += " all agree on the number of machines and ranks. On one machine, use"
    else:
        origin = "No launcher seems to have started this process, and WORLD_SIZE starts no ranks"
        origin += " by itself. To start them all, use"
    arrived = arrivals.describe(address, facts["connections_per_rank"])
    cause = f"It has waited {facts['seconds']:g} s in init_process_group, and keeps waiting."
    fix, at = f"{origin}: {facts['command']}", Line(*facts["line"])
    fields = "rendezvous", "rendezvous-overdue", f"{cause} {arrived}", fix, EXPLAINED
    deliver(Finding.here(*fields, at=at, ranks=[address.rank]))


def report_from_own_process() -> None:
    """The rank holds our standard input open while it waits, so we cannot outlive it."""
    facts = json.loads(sys.argv[1])
    timer = threading.Timer(facts["seconds"], report, [facts])
    timer.daemon = True
    timer.start()
    sys.stdin.read()
