"""What can be known of who has arrived, without joining the store, which would count us in."""

import contextlib
import ipaddress
import math
import os
import pathlib
import re
import socket
import struct
import time
from typing import List, Optional, Set, Tuple

from ..core.messages import ranks_text
from . import roll_call
from .address import Address

_ESTABLISHED, _LISTENING = "01", "0A"


def describe(address: Address, connections_per_rank: int) -> str:
    here = {rank for rank, _ in roll_call.waiting_at(address)} | {address.rank}
    if address.path:
        known = here | _ranks_in_file(address.path)
        # Under gloo each rank writes its own key, so if ours is there, so are the others'.
        count = len(known) if address.rank in _ranks_in_file(address.path) else None
    elif address.is_listening():
        known, count = here | {0}, _ranks_connected_to(address, connections_per_rank)
    elif address.rank == 0:
        return f"Nothing answers at {address}: is that an address of this machine?"
    else:
        return (
            f"It cannot reach the master at {address}. Rank 0 must be listening there: check that"
            " it has started, with the same MASTER_ADDR and MASTER_PORT, and that no firewall is"
            " in the way."
        )
    if count is None or not len(known) <= count <= address.world_size:
        return (
            f"Known to have arrived at {address}: {ranks_text(known)}, in a world of"
            f" {address.world_size}. The others cannot be seen from here."
        )
    text = f"{count} of {address.world_size} ranks have arrived at {address}"
    if count == address.world_size:
        return text + ", but not connected to each other: check GLOO_SOCKET_IFNAME and firewalls."
    if count == len(known):
        return f"{text}; missing: {ranks_text(set(range(address.world_size)) - known)}."
    return f"{text}, among them {ranks_text(known)}."


def _ranks_in_file(path: str) -> Set[int]:
    """The file is a run of keys and values, each after its length."""
    try:
        content = pathlib.Path(path).read_bytes()
    except OSError:
        return set()
    fields, at = [], 0
    while at + 4 <= len(content):
        (length,) = struct.unpack_from("=I", content, at)
        fields.append(content[at + 4 : at + 4 + length])
        at += 4 + length
    keys = [re.search(rb"/0/(?:rank_)?(\d+)$", key) for key in fields[::2]]
    return {int(key.group(1)) for key in keys if key}


def _ranks_connected_to(address: Address, connections_per_rank: int) -> Optional[int]:
    """Linux lists the connections to the store, on the master's machine."""
    if os.environ.get("TORCHELASTIC_USE_AGENT_STORE") == "True":
        return None  # the launchers are connected too
    if address.rank != 0 and not _is_loopback(address.host):
        return None
    before = _sockets_on(address.port)
    time.sleep(0.1)  # to leave out other ranks' knocks at the port, which are brief
    states = [state for _, state in before & _sockets_on(address.port)]
    if _LISTENING not in states:
        return None
    # Rank 0 opens its second connection only once everyone has come.
    return math.ceil(states.count(_ESTABLISHED) / connections_per_rank)


def _sockets_on(port: int) -> Set[Tuple[str, str]]:
    """The far end and the state of each."""
    rows: List[List[str]] = []
    for table in ("tcp", "tcp6"):
        with contextlib.suppress(OSError):
            rows += map(str.split, pathlib.Path("/proc/net", table).read_text().splitlines()[1:])
    return {(row[2], row[3]) for row in rows if int(row[1].split(":")[1], 16) == port}


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(socket.getaddrinfo(host, None)[0][4][0]).is_loopback
    except (OSError, ValueError):
        return False
