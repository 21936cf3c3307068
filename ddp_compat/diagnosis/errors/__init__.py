"""Each module here holds a table of known errors. The first row that fits explains a crash."""

from ...core.callsite import module_of
from ...core.findings import EXPLAINED, Finding, carried_by, deliver
from . import apex, ddp, devices, launch, old_code
from .known import Crash

KNOWN_ERRORS = (*apex.ROWS, *launch.ROWS, *devices.ROWS, *old_code.ROWS, *ddp.ROWS)


def explain(error: BaseException) -> None:
    """Deliver a finding about the error, if it is a known one that does not carry its own."""
    if carried_by(error) is not None:
        return
    crash = Crash(error)
    if _quotes_a_child(crash):
        return
    for row in KNOWN_ERRORS:
        found = row.explain(crash)
        if found is not None:
            deliver(Finding.here(row.patch, row.kind, *found, EXPLAINED, at=crash.line))
            return


def _quotes_a_child(crash: Crash) -> bool:
    """Return whether this is a launcher's copy of an error that a rank has explained itself."""
    launchers = ("torch.multiprocessing.spawn", "torch.distributed.launcher.api")
    quotes = "Traceback (most recent call last)" in crash.text
    return quotes and bool(crash.frames) and module_of(crash.frames[-1]) in launchers
