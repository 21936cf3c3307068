"""The message about a stall is a table of the ranks, like ones together, and then the cause."""

from typing import Dict, List, Optional, Tuple

from ...core.callsite import Line
from ...core.findings import EXPLAINED, Finding
from ...core.messages import ranks_text
from .causes import cause_of
from .position import Position


def describe(positions: Dict[int, Optional[Position]], seconds: float, reporter: int) -> Finding:
    """Return the finding. ``None`` stands for a rank that did not answer."""
    alike: Dict[Tuple[str, ...], List[int]] = {}
    for rank, position in sorted(positions.items()):
        cells = ("?", "no answer", "") if position is None else tuple(map(str, position[:3]))
        alike.setdefault(cells, []).append(rank)
    rows: List[Tuple[str, ...]] = [("", "steps finished", "waiting in", "at")]
    rows += [(ranks_text(ranks), *cells) for cells, ranks in alike.items()]
    widths = [max(map(len, column)) for column in zip(*rows)]
    lines = ["  " + "  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
    heading = f"It has waited {seconds:g} s for the other ranks, and keeps waiting."
    cause, own = cause_of(positions), positions[reporter]
    text = "\n".join(filter(None, [heading, *lines, cause.text]))
    file, _, number = (own.line if own else ":0").rpartition(":")
    at = Line(file, int(number))
    return Finding.here("stall", cause.kind, text, cause.fix, EXPLAINED, at=at, ranks=[reporter])
