"""Replicas that differ. Nothing is changed: there is no knowing which rank is right."""

import collections
import functools
import weakref
from typing import List, Sequence

from torch import Tensor

from ..core import messages
from ..core.callsite import user_line
from . import explain, registry
from .digest import digests_of
from .peers import checksum
from .replica import Replica
from .second_look import Digests, SecondLook

_NOT_COMPARING = -1
_CHANGING = "changing"
_FAN_OUT = 16


def is_watched(replica: Replica) -> bool:
    return "drift" in registry.patches and replica.watches_drift and replica.peers.size > 1


def digests_if_possible(replica: Replica, tensors: Sequence[Tensor]) -> Digests:
    try:
        return digests_of(tensors)
    except Exception as error:  # such as a lack of memory, which must not end the job
        replica.watches_drift = False
        messages.log_once(
            "drift", f"Rank {replica.peers.rank} stops comparing the replicas: {error!r}"
        )
        return None


def digests_to_compare(replica: Replica) -> Digests:
    if not is_watched(replica):
        return None
    if replica.second_look is not None:
        return replica.second_look.digests()
    named = replica.inventory.under_names_at_wrap()
    digests = digests_if_possible(replica, [parameter for _, parameter in named])
    for at, (name, parameter) in enumerate(named):
        if digests and id(parameter) not in replica.inventory.trained:
            digests[at] = _while_unchanged(replica, name, parameter, digests[at])
    return digests


def _while_unchanged(replica: Replica, name: str, parameter: Tensor, digest: str) -> str:
    """A frozen parameter that every rank keeps changing is each rank's own, like a buffer."""
    held, before = replica.frozen_digests.get(name, (None, None))
    is_new = held is None or (held() is not parameter and before != digest)
    now = digest if is_new or before == digest else _CHANGING
    replica.frozen_digests[name] = weakref.ref(parameter), now
    return _CHANGING if is_new else now


def _with_trained_afresh(replica: Replica, digests: List[str]) -> Digests:
    parameters = [parameter for _, parameter in replica.inventory.under_names_at_wrap()]
    fresh = digests_if_possible(replica, parameters)
    trained = replica.inventory.trained
    return fresh and [
        new if id(p) in trained else old for p, new, old in zip(parameters, fresh, digests)
    ]


def summary(replica: Replica, digests: Digests) -> List[int]:
    """Of the weights, and of the gradients if a hook may have left them different on purpose."""
    if digests is None:
        return [_NOT_COMPARING, 0]
    gradients = []
    if not replica.averages_gradients():
        gradients = [p.grad for p in replica.inventory.parameters() if p.grad is not None]
        if replica.collectives_before is None or not gradients:
            return [_NOT_COMPARING, 0]
    return [checksum(digests), checksum(gradients and digests_if_possible(replica, gradients))]


def judge(
    replica: Replica, digests: Digests, looked_twice: bool, totals: List[int], gradients: List[int]
) -> None:
    """Every rank calls this with the same numbers, so all take part in the search or none."""
    if digests is None or _NOT_COMPARING in totals:
        return
    if len(set(gradients)) > 1:
        replica.watches_drift = False
        return
    if len(set(totals)) == 1:
        replica.agreed_at, replica.bypass_line = replica.steps, None
        return
    if not looked_twice:
        take = functools.partial(_with_trained_afresh, replica, digests)
        replica.second_look, replica.routine = SecondLook(take, registry.optimizers()), False
        return
    replica.watches_drift = False
    start, end = 0, len(digests)
    while end - start > 1:
        width = -(-(end - start) // _FAN_OUT)
        edges = [min(start + part * width, end) for part in range(_FAN_OUT + 1)]
        parts = [checksum(digests[low:high]) for low, high in zip(edges, edges[1:])]
        rows = replica.peers.exchange(parts, replica.inventory.first.device)
        first = next((part for part, row in enumerate(rows) if len(set(row)) > 1), 0)
        start, end, totals = edges[first], edges[first + 1], rows[first]
    text = _describe(replica, replica.inventory.under_names_at_wrap()[start][0], totals)
    explain.raise_if_strict("drift", text)
    if replica.peers.index == 0 or replica.bypass_line:
        messages.log_once("drift", text)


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
        cause += " Or else: " + bypass_advice(replica)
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
