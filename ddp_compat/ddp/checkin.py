"""The check-in: four numbers from each rank, now and then, after a reduced backward pass."""

from typing import Any

import torch

from ..core import messages
from . import drift, explain, repair
from .replica import Replica

_EARLY_STEPS = (1, 4, 16)  # most mistakes are made between the wrap and the first step
INTERVAL = 96  # as seldom as the promise of "within 100 steps" allows

_NO_CAST, _CAST, _CAST_AND_RELAYING = range(3)


def next_due(after: int) -> int:
    if after < _EARLY_STEPS[-1]:
        return min(step for step in _EARLY_STEPS if step > after)
    return after - after % INTERVAL + INTERVAL


def run(replica: Replica, wrapper: Any) -> None:
    device = replica.inventory.first.device
    if device.type == "cuda" and getattr(torch.cuda, "is_current_stream_capturing", bool)():
        return
    if not replica.peers.all_check_in(device):
        _go_on_alone(replica)
        return
    cast = _NO_CAST
    if replica.cast_line:
        cast = _CAST_AND_RELAYING if replica.listener.relayed else _CAST
    digests = drift.digests_to_compare(replica)
    looked_twice = replica.drop_second_look()
    numbers = [cast, replica.cast_history, *drift.summary(replica, digests)]
    casts, histories, *summaries = replica.peers.exchange(numbers, device)
    # Frozen layers and buffers that were cast on every rank are as they should be.
    relaying, cast_unequally = _CAST_AND_RELAYING in casts, len(set(histories)) > 1
    if relaying or cast_unequally or len(set(casts)) > 1:
        _repair_cast(replica, wrapper, relaying, cast_unequally)
    else:
        drift.judge(replica, digests, looked_twice, *summaries)
    replica.cast_line, replica.cast_history = None, 0
    replica.cast_traces.clear()


def _repair_cast(replica: Replica, wrapper: Any, relaying: bool, cast_unequally: bool) -> None:
    trained = replica.inventory.parameters()
    if not repair.models_match(replica, wrapper, trained):
        if replica.cast_line:
            dtypes = sorted({str(tensor.dtype) for tensor in replica.shared_tensors(wrapper)})
            explain.report(
                "recast",
                f"On rank {replica.peers.rank}, {replica.cast_line} left the model in"
                f" {', '.join(dtypes)}, unlike another rank's, so the replicas cannot be made"
                " equal. Cast on every rank, before the wrap.",
            )
        return
    if replica.cast_history:  # else its own casts lost nothing
        report_round_trip(replica)
    if cast_unequally:
        repair.rebroadcast_optimizer_state(replica, wrapper)
    keeps_buckets = replica.comm_hook is not None and replica.comm_hook.has_state()
    if relaying and not keeps_buckets:
        repair.rewrap(replica, wrapper, trained)
    else:
        repair.rebroadcast(replica, wrapper)


def report_round_trip(replica: Replica) -> None:
    explain.report(
        "recast",
        str(explain.of_round_trip(replica)),
        "Gradients are being kept in sync, and all ranks take rank 0's parameters and buffers"
        f" within {INTERVAL} steps.",
    )


def _go_on_alone(replica: Replica) -> None:
    if replica.cast_line and replica.listener.relayed:
        messages.log_once(
            "recast",
            f"Rank {replica.peers.rank} cannot restore what {replica.cast_line} rounded: not every"
            " rank is known to run ddp_compat. Gradients stay in sync, but the weights may differ.",
        )
