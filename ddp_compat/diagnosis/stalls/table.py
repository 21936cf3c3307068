"""The message: a table of the ranks, like ones together, and what it suggests."""

from typing import Dict, List, Optional

from ...core.messages import ranks_text
from .position import BACKWARD, NOTHING, Position


def describe(positions: Dict[int, Optional[Position]], seconds: float, reporter: int) -> str:
    """``None`` stands for a rank that did not answer."""
    alike: Dict[Optional[Position], List[int]] = {}
    for rank, position in sorted(positions.items()):
        alike.setdefault(position and position._replace(call=None), []).append(rank)
    rows = [("", "steps finished", "waiting in", "at")]
    for position, ranks in alike.items():
        cells = (
            ("?", "no answer", "") if position is None else (str(position.steps), *position[1:3])
        )
        rows.append((ranks_text(ranks), *cells))
    widths = [max(map(len, column)) for column in zip(*rows)]
    lines = ["  " + "  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
    heading = f"Rank {reporter} has waited {seconds:g} s for the others, and keeps waiting."
    return "\n".join(filter(None, [heading, *lines, _likely_cause(positions)]))


def _likely_cause(positions: Dict[int, Optional[Position]]) -> str:
    answered = {rank: position for rank, position in positions.items() if position is not None}
    silent = positions.keys() - answered.keys()
    if silent:
        return (
            f"Likely cause: {ranks_text(silent)} died or froze; see that output. A rank that is"
            " still training, or runs without ddp_compat, does not answer either."
        )
    idle = [rank for rank, position in answered.items() if position.waiting_in == NOTHING]
    training = [rank for rank, position in answered.items() if _in_a_step(position)]
    outside = [rank for rank in answered if rank not in training and rank not in idle]
    if idle:
        return (
            f"Likely cause: work on {ranks_text(idle)} only, such as evaluation, a checkpoint or"
            " loading data, or the end of that rank's batches. If it is meant to take this long,"
            " raise DDP_COMPAT_WAIT_SECONDS."
        )
    if training == [0] and "forward" in answered[0].waiting_in:
        return (
            "Likely cause: work on rank 0 only that calls the wrapper (evaluate with model.module),"
            " or uneven batches (give every rank the same number)."
        )
    if training and outside:
        return (
            f"Likely cause: uneven batches. {ranks_text(outside).capitalize()} left the loop while"
            f" {ranks_text(training)} went on. Give every rank the same number of batches, or"
            " train under model.join()."
        )
    if len({position.waiting_in for position in answered.values()}) > 1:
        return "Likely cause: a collective that only some ranks call. All must, in the same order."
    return ""


def _in_a_step(position: Position) -> bool:
    return position.waiting_in == BACKWARD or "forward" in position.waiting_in
