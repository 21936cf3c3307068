"""Give a call of ``init_process_group`` what it lacks, from the scheduler's variables."""

from typing import Any, Dict, Optional

from ..core import findings
from ..core.arguments import Args, Call, Kwargs, by_name
from ..core.ledger import Ledger
from . import exports, schedulers
from .address import requested
from .schedulers import Scheduler
from .variables import CannotStart, Unusable, text_of, whole_number

_RANKS = ("RANK", "WORLD_SIZE")
_MASTER = {"MASTER_ADDR": schedulers.master_address, "MASTER_PORT": schedulers.master_port}


def completed_arguments(init: Call, args: Args, kwargs: Kwargs, ledger: Ledger) -> Optional[Kwargs]:
    """Export what the call would fail without. Return new arguments if it needs those too."""
    source = schedulers.numbering_the_ranks()
    arguments = by_name(init, args, kwargs) if source else None
    request = None if arguments is None else requested(arguments)
    if source is None or arguments is None or request is None:
        return None
    url, given = request
    lacking = [name for name in _RANKS if name.lower() not in given]
    if url.scheme == "env":
        lacking = [name for name in [*lacking, *_MASTER] if not text_of(name)]
    if not lacking:
        return None
    try:
        ranks = schedulers.ranks(source)
        if any(str(given.get(name.lower(), ranks[name])) != str(ranks[name]) for name in _RANKS):
            return None  # a script that spawns ranks numbers them in its own way
        values: Dict[str, Any] = unset_ranks(source) if set(lacking) & set(_RANKS) else {}
        values.update({name: find(source) for name, find in _MASTER.items() if name in lacking})
    except Unusable as unusable:
        raise findings.as_error(unusable.finding("cluster", findings.RAISED), CannotStart) from None
    _report(source, ", ".join(lacking), ranks["RANK"], ranks["WORLD_SIZE"])
    exports.export(values, ledger)
    if url.scheme == "env":
        return None
    return dict(arguments, **{name.lower(): ranks[name] for name in lacking})


def unset_ranks(source: Scheduler) -> Dict[str, int]:
    """Return the task's numbers that the environment lacks. Raise if it holds other ones."""
    ranks = schedulers.ranks(source)
    for name, theirs in zip(_RANKS, (source.rank, source.world_size)):
        if text_of(name) and whole_number(name, text_of(name)) != ranks[name]:
            cause = f"{name} is {text_of(name)}, but {source.command}'s {theirs} is {ranks[name]}."
            fix = f"Unset {name}, or have {source.command} start one task for each rank."
            raise Unusable("cluster-disagrees", cause, fix)
    return {name: value for name, value in ranks.items() if not text_of(name)}


def _report(source: Scheduler, lacking: str, rank: int, size: int) -> None:
    cause = f"init_process_group needs {lacking}, which {source.command} does not set."
    fix = f"To fix the script, take the rank from {source.rank} and the size from"
    fix += f" {source.world_size}, and set MASTER_ADDR and MASTER_PORT."
    repair = f"Worked out from {source.command}'s variables."
    if size > 1:
        repair += (
            f" Its {size} tasks were joined into one job; to stop that, use --disable cluster."
        )
    fields = "cluster", "cluster-ranks", cause, fix, findings.SUPPLIED, repair
    findings.deliver(findings.Finding.here(*fields, ranks=[rank]), visible=rank == 0 and size > 1)
