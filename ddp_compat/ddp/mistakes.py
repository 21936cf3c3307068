"""These are the findings about a change made after the wrap."""

from typing import Any, Iterable, List, Optional

from ..core.callsite import Line
from ..core.findings import EXPLAINED, RAISED, REPAIRED, WARNED, Finding
from ..core.messages import ranks_text, some_of
from .changes import Changes, Entry
from .store import Note, printable

_AFTER_THE_WRAP = "after DistributedDataParallel had wrapped it"


def _names(entries: Iterable[Entry]) -> str:
    return some_of(entry.name for entry in entries)


def of_changes(changes: Changes, cast_line: Optional[Line]) -> Finding:
    """Describe changes that need a new reducer."""
    repair = "It has been wrapped afresh, in place."
    if changes.cast:
        who = "This line" if cast_line else "An assignment to .data before this line"
        cause = f"{who} cast the model{_conversion(changes)} {_AFTER_THE_WRAP}, which stops"
        fix = "To fix the script, cast before the wrap, on every rank."
        fields = "recast", "cast-after-wrap", cause + " gradient sync.", fix, REPAIRED, repair
        return Finding.here(*fields, at=cast_line)
    cause = (
        f"Before this line, the model's trained parameters changed {_AFTER_THE_WRAP}:"
        f" {'; '.join(_differences(changes))}."
    )
    fix = "To fix the script, make the change on every rank, and wrap after it."
    return Finding.here("regraft", "parameters-changed", cause, fix, REPAIRED, repair)


def _conversion(changes: Changes) -> str:
    entry = next(filter(Entry.was_cast, changes.cast), None)
    if entry is None:
        return ""
    if entry.parameter.dtype != entry.dtype:
        return f" from {entry.dtype} to {entry.parameter.dtype}"
    return f" from {entry.device} to {entry.parameter.device}"


def _differences(changes: Changes) -> List[str]:
    gone, new = {e.name for e in changes.removed}, {e.name for e in changes.added}
    kinds = {
        "replaced": [entry for entry in changes.added if entry.name in gone],
        "unfrozen or added": [entry for entry in changes.added if entry.name not in gone],
        "frozen": changes.frozen,
        "removed": [entry for entry in changes.removed if entry.name not in new],
    }
    return [f"{_names(entries)} {kind}" for kind, entries in kinds.items() if entries]


def of_round_trip(line: Optional[Line], interval: int) -> Finding:
    """Describe casts that ended in the dtype and on the device where they began."""
    return Finding.here(
        "recast",
        "cast-after-wrap",
        f"This line cast the model {_AFTER_THE_WRAP}, which stops its ranks from staying in step.",
        "To fix the script, cast before the wrap, or cast a copy: copy.deepcopy(model.module).",
        REPAIRED,
        "Gradients are being kept in sync, and all ranks take rank 0's parameters and buffers"
        f" within {interval} steps.",
        at=line,
    )


def of_unrestored_round_trip(line: Optional[Line]) -> Finding:
    """Describe a round trip whose rounding cannot be made the same on every rank."""
    cause = (
        "What this cast rounded cannot be restored: not every rank is known to run ddp_compat."
        " Gradients stay in sync, but the weights may differ."
    )
    fix = "Cast before the wrap, or run every rank with ddp_compat."
    return Finding.here("recast", "cast-on-some-ranks", cause, fix, EXPLAINED, at=line)


def of_unequal_dtypes(line: Optional[Line], dtypes: Iterable[Any]) -> Finding:
    """Describe a cast that left this rank's model unlike another rank's."""
    shown = ", ".join(sorted(set(map(str, dtypes))))
    cause = f"This line left the model in {shown}, unlike another rank's."
    fix = "Cast on every rank, before the wrap, or call model.module on this one."
    return Finding.here("recast", "cast-on-some-ranks", cause, fix, WARNED, at=line)


def of_cast_buffers(line: Optional[Line], dtypes: Iterable[Any]) -> Finding:
    """Describe a cast before a call of the wrapper that broadcasts buffers."""
    shown = ", ".join(sorted(set(map(str, dtypes))))
    cause = f"This line cast the buffers to {shown}, and the wrapper is about to broadcast them."
    fix = "To fix the script, cast on every rank, or call model.module."
    return Finding.here("recast", "cast-on-some-ranks", cause, fix, WARNED, at=line)


def of_stale_optimizer(stale: List[Entry], untrained: List[Entry]) -> Finding:
    """Describe an optimizer that was made before a layer was replaced."""
    cause = (
        f"An optimizer still holds the replaced {_names(stale)}, and none holds the new"
        f" {_names(untrained)}, which will not be trained."
    )
    fix = "Make the optimizer after the change."
    return Finding.here("regraft", "stale-optimizer", cause, fix, WARNED)


def of_absence(mistake: Finding, absent: str, outcome: str, then: str) -> Finding:
    """Describe a change to whose repair some ranks have not come."""
    cause = (
        f"{mistake.cause} A repair takes every rank, but {absent}: only some ranks made the change,"
        " or the others are slow or run without ddp_compat."
    )
    return mistake._replace(kind="change-on-some-ranks", cause=cause, outcome=outcome, repair=then)


def of_disagreement(mistake: Finding, ranks: List[int], accounts: List[Note]) -> Finding:
    """Describe ranks that each made another change, from what each said of its own."""
    told = [printable(account.get("account")) for account in accounts]
    shown = [
        f"On {ranks_text(rank for rank, text in zip(ranks, told) if text == version)}, {version}"
        for version in sorted(set(told), key=told.index)[:3]
    ]
    cause = " ".join(["The ranks changed the model in different ways.", *shown])
    return mistake._replace(kind="change-on-some-ranks", cause=cause, outcome=RAISED, repair="")
