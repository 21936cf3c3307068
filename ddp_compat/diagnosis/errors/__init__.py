"""Each module here holds a table of known errors. The first row that fits explains a crash."""

import itertools
import os
import re

from ...core import handover, messages, report
from ...core.callsite import module_of
from ...core.findings import EXPLAINED, Finding, carried_by, deliver, this_rank
from . import apex, collectives, ddp, devices, launch, old_code
from .known import Crash

_LONGEST_QUOTE = 200


def explain(error: BaseException, when: float = 0.0) -> None:
    """Deliver a finding about the error, if it is a known one that does not carry its own.

    Our launcher hears of every error, with the time ``when`` it ended the process.
    """
    crash, carried = Crash(error), carried_by(error)
    _tell_launcher(crash, when)
    if carried is not None:
        report.add(carried._asdict())
    if carried is not None or _quotes_a_child(crash):
        return
    tables = apex.ROWS, launch.ROWS, devices.ROWS, old_code.rows(), ddp.ROWS, collectives.ROWS
    for row in itertools.chain(*tables):
        found = row.explain(crash)
        if found is not None:
            finding = Finding.here(row.patch, row.kind, *found, EXPLAINED, at=crash.culprit)
            deliver(finding if crash.culprit else finding._replace(file=None, line=None))
            return


def _tell_launcher(crash: Crash, when: float) -> None:
    carried, quote = carried_by(crash.error), crash.text.splitlines()[0]
    handover.send(
        handover.CRASH,
        time=when,
        attempt=int(os.environ.get("TORCHELASTIC_RESTART_COUNT") or 0),
        ranks=this_rank(),
        line=crash.culprit and str(crash.culprit),
        error=quote if len(quote) <= _LONGEST_QUOTE else quote[:_LONGEST_QUOTE] + "...",
        carried=carried and messages.tagged(carried.patch, carried._replace(ranks=()).text()),
        lost_peer=bool(re.search(collectives.LOST_PEER, crash.text)),
    )


def _quotes_a_child(crash: Crash) -> bool:
    """Return whether this is a launcher's copy of an error that a rank has explained itself."""
    launchers = ("torch.multiprocessing.spawn", "torch.distributed.launcher.api")
    quotes = "Traceback (most recent call last)" in crash.text
    return quotes and bool(crash.frames) and module_of(crash.frames[-1]) in launchers
