"""A finding is a record of something that the user should know. ``deliver`` tells them."""

import logging
import os
import sys
from typing import Hashable, Iterable, NamedTuple, Optional, Tuple, Type

from . import handover, messages, report, settings
from .callsite import Line, user_line
from .ledger import MEANT_FOR_THE_USER

# The outcomes. Strict mode raises in place of the first three.
REPAIRED = "repaired"  # the script had a mistake, and trains as if it were corrected
SUPPLIED = "supplied"  # it used something that is gone, and got it: logged at level INFO
WARNED = "warned"  # it has a mistake that we leave in place
EXPLAINED = "explained"  # it waits, or has died, and this is why
FAILED = "failed"  # a patch of ours has failed
RAISED = "raised"  # the finding is part of an exception


class _Fields(NamedTuple):
    patch: str
    kind: str  # a stable name, which the docs list
    ranks: Tuple[int, ...]
    file: Optional[str]
    line: Optional[int]
    cause: str  # without the reporting rank, so that equal findings can be merged
    fix: str
    outcome: str
    repair: str = ""  # what we do about it


class Finding(_Fields):
    @classmethod
    def here(
        cls,
        patch: str,
        kind: str,
        cause: str,
        fix: str,
        outcome: str,
        repair: str = "",
        at: Optional[Line] = None,
        ranks: Optional[Iterable[int]] = None,
    ) -> "Finding":
        """Make a finding about this rank and the user's current line, unless others are given."""
        file, line = at or user_line()
        ranks = this_rank() if ranks is None else sorted(ranks)
        return cls(patch, kind, tuple(ranks), file, line, cause, fix, outcome, repair)

    def text(self) -> str:
        """Return the message, without the patch's tag."""
        place = [messages.ranks_text(self.ranks)] if self.ranks else []
        place += [f"{self.file}:{self.line}"] if self.file else []
        heading = f"{'On' if self.ranks else 'At'} {', '.join(place)}:" if place else ""
        return " ".join(filter(None, [heading, self.cause, self.fix, self.repair]))


def deliver(finding: Finding, once_for: Hashable = None, visible: bool = False) -> None:
    """Log the finding, or raise it in strict mode. Call this before making a repair.

    It is logged once for each ``once_for``, which by default is its text. It also goes into the
    report, and under our launcher it is the launcher that shows it, once for all ranks.
    What was only supplied is logged at level INFO, unless it is ``visible``.
    """
    if finding.outcome in (REPAIRED, SUPPLIED, WARNED) and settings.strict():
        refused = finding._replace(outcome=RAISED, repair="(Raised because strict mode is on.)")
        report.add(refused._asdict())
        raise as_error(refused)
    level = logging.INFO if finding.outcome == SUPPLIED and not visible else logging.WARNING
    key = finding.text() if once_for is None else (finding.kind, once_for)
    if messages.was_logged(finding.patch, key):
        return
    report.add(finding._asdict())
    message = messages.tagged(finding.patch, finding.text())
    with handover.shown_by_launcher(finding._asdict(), message):
        messages.log_once(finding.patch, finding.text(), key, level)


def as_error(finding: Finding, kind: Type[Exception] = RuntimeError, lead: str = "") -> Exception:
    """Return an exception that carries the finding, after ``lead``, for the caller to raise."""
    error = kind(lead + messages.tagged(finding.patch, finding.text()))
    setattr(error, MEANT_FOR_THE_USER, tuple(finding._replace(outcome=RAISED)))
    return error


def add_to_error(error: BaseException, finding: Finding) -> None:
    """Explain inside torch's exception, so that a script which catches it hears nothing."""
    if len(error.args) == 1 and isinstance(error.args[0], str):
        error.args = (f"{error.args[0]}\n{messages.tagged(finding.patch, finding.text())}",)
        setattr(error, MEANT_FOR_THE_USER, tuple(finding._replace(outcome=RAISED)))
    else:
        deliver(finding)


def carried_by(error: BaseException) -> Optional[Finding]:
    """Return the finding that ``as_error`` or ``add_to_error`` put in an exception."""
    fields = getattr(error, MEANT_FOR_THE_USER, None)
    return None if fields is None else Finding(*fields)


def this_rank() -> Tuple[int, ...]:
    """Return a tuple of this process's rank, or an empty one if it has none."""
    dist = sys.modules.get("torch.distributed")
    if dist is not None and getattr(dist, "is_initialized", bool)():
        return (dist.get_rank(),)
    rank = os.environ.get("RANK", "").strip()
    return (int(rank),) if rank.isdecimal() else ()
