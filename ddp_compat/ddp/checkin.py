"""At a check-in, now and then after a step, every rank tells the others a few numbers."""

from typing import List, NamedTuple

import torch

from .peers import Peers

_EARLY_STEPS = (1, 4, 16)  # most mistakes are made between the wrap and the first step
INTERVAL = 96  # as seldom as the promise of "within 100 steps" allows

NOT_COMPARING, AWAITING_OPTIMIZER = -1, -2  # in place of a checksum


class Report(NamedTuple):
    """This is what one rank says."""

    was_cast: int
    relays_gradients: int
    cast_losses: int
    set_aside: int  # a checksum of added parameters that no repair has taken in, or 0
    weights: int = NOT_COMPARING
    gradients: int = 0
    frozen_weights: int = NOT_COMPARING


def steps_before_next(shared_steps: int) -> int:
    """Return how many more steps end without a scheduled check-in."""
    early = [step - shared_steps - 1 for step in _EARLY_STEPS if step > shared_steps]
    return min([*early, INTERVAL - shared_steps % INTERVAL - 1])


def run(peers: Peers, mine: Report, device: torch.device) -> List[Report]:
    """Return every rank's report. This is a collective."""
    return [Report(*numbers) for numbers in zip(*peers.exchange(mine, device))]


def differ(reports: List[Report], field: str) -> bool:
    """Return whether the ranks gave different values for a field."""
    return len({getattr(report, field) for report in reports}) > 1
