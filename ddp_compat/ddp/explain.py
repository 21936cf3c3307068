"""The words for a change made after the wrap."""

from typing import Any, Iterable, List, NamedTuple

from ..core import settings
from ..core.callsite import user_line
from ..core.messages import log_once, some_of, tagged
from .inventory import Changes, Entry, was_cast
from .replica import Replica


class Mistake(NamedTuple):
    patch: str
    what: str
    fix: str

    def __str__(self) -> str:
        return f"{self.what} {self.fix}"


def names(entries: Iterable[Entry]) -> str:
    return some_of(entry.name for entry in entries)


def of_round_trip(replica: Replica) -> Mistake:
    return Mistake(
        "recast",
        f"On rank {replica.peers.rank}, {replica.cast_line} cast the model after"
        " DistributedDataParallel had wrapped it, which stops its ranks from staying in step.",
        "To fix the script, cast before the wrap, or cast a copy: copy.deepcopy(model.module).",
    )


def of_buffers(replica: Replica, dtypes: List[Any]) -> Mistake:
    changed = [new for old, new in zip(replica.buffer_dtypes, dtypes) if old != new]
    return Mistake(
        "recast",
        f"On rank {replica.peers.rank}, {replica.cast_line} cast the model to"
        f" {(changed or dtypes)[0]}, and {user_line()} calls its wrapper, which sends buffers.",
        "To fix the script, cast on every rank, or call model.module.",
    )


def of_changes(replica: Replica, changes: Changes) -> Mistake:
    rank = replica.peers.rank
    if changes.cast:
        where = replica.cast_line or f"an assignment to .data before {user_line()}"
        return Mistake(
            "recast",
            f"On rank {rank}, {where} cast the model{_conversion(changes.cast)} after"
            " DistributedDataParallel had wrapped it, which stops gradient sync.",
            "To fix the script, cast before the wrap, on every rank.",
        )
    return Mistake(
        "regraft",
        f"On rank {rank}, the trained parameters changed after DistributedDataParallel had wrapped"
        f" the model, and before {user_line()}: {'; '.join(_differences(changes))}.",
        "To fix the script, make the change on every rank, and wrap after it.",
    )


def _conversion(entries: List[Entry]) -> str:
    entry = next(filter(was_cast, entries), None)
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
    return [f"{names(entries)} {kind}" for kind, entries in kinds.items() if entries]


def raise_if_strict(patch: str, text: str) -> None:
    if settings.strict():
        raise RuntimeError(tagged(patch, text + " (Raised because strict mode is on.)"))


def report(patch: str, mistake: str, repair: str = "") -> None:
    raise_if_strict(patch, mistake)
    log_once(patch, f"{mistake} {repair}".rstrip())
