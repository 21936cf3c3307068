"""Replicas that differ. Nothing is changed: there is no knowing which rank is right."""

import collections
from typing import List, Optional

from ..core import findings, messages
from ..core.callsite import user_line
from . import registry
from .digest import digests_of
from .peers import checksum
from .replica import Replica

_NOT_COMPARING = -1
_FAN_OUT = 16


def is_watched(replica: Replica) -> bool:
    wanted = "drift" in registry.patches and not replica.drifted
    return wanted and replica.averages_gradients() and replica.peers.size > 1


def digests_to_compare(replica: Replica) -> Optional[List[str]]:
    return digests_of(replica.inventory.parameters()) if is_watched(replica) else None


def total(digests: Optional[List[str]]) -> int:
    return _NOT_COMPARING if digests is None else checksum(digests)


def judge(replica: Replica, digests: Optional[List[str]], totals: List[int]) -> None:
    """Every rank calls this with the same totals, so all take part in the search or none."""
    if digests is None or _NOT_COMPARING in totals:
        return
    if len(set(totals)) == 1:
        replica.agreed_at, replica.bypass_line = replica.steps, None
        return
    replica.drifted = True
    start, end = 0, len(digests)
    while end - start > 1:
        width = -(-(end - start) // _FAN_OUT)
        edges = [min(start + part * width, end) for part in range(_FAN_OUT + 1)]
        parts = [checksum(digests[low:high]) for low, high in zip(edges, edges[1:])]
        rows = replica.peers.exchange(parts, replica.inventory.first.device)
        first = next((part for part, row in enumerate(rows) if len(set(row)) > 1), 0)
        start, end, totals = edges[first], edges[first + 1], rows[first]
    text = _describe(replica, list(replica.inventory.trained.values())[start].name, totals)
    findings.raise_if_strict("drift", text)
    if replica.peers.index == 0 or replica.bypass_line:
        messages.say("drift", text)


def _describe(replica: Replica, name: str, values: List[int]) -> str:
    alike = collections.defaultdict(list)
    for rank, value in zip(replica.peers.ranks, values):
        alike[value].append(rank)
    sides = " and ".join(messages.ranks_text(ranks) for ranks in alike.values())
    cause = (
        "Likely causes: a checkpoint loaded, a scheduler stepped or weights edited on some ranks"
        " only. Do such things on every rank."
    )
    if replica.bypass_line:
        cause = bypass_advice(replica)
    return (
        f"The replicas have drifted apart by step {replica.steps} ({user_line()}): {name} is the"
        f" first parameter that differs between {sides}. {last_agreement(replica)} {cause}"
    )


def last_agreement(replica: Replica) -> str:
    when = " (the wrap)" if replica.agreed_at == 0 else ""
    return f"They last agreed at step {replica.agreed_at}{when}."


def bypass_advice(replica: Replica) -> str:
    return (
        f"On rank {replica.peers.rank}, {replica.bypass_line} trains through .module, which"
        " bypasses the wrapper, so no gradients are averaged. Call the wrapper itself."
    )
