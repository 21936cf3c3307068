"""Errors that come from what the ranks do together: collectives, and files that they share."""

import ast
import os
import re
import sys
import time
from typing import List, Optional

from ...core import handover, source
from ...core.advice import Advice
from ...core.findings import this_rank
from ...core.messages import ranks_text
from ...torch_api import tracebacks
from .known import Crash, KnownError

LOST_PEER = r"(?i)gloo.*(Connection (closed|reset) by peer|Broken pipe|Socket closed)"

_UNEVEN_SIZES = (
    "Pad the tensors to one size before the collective, or gather them with dist.all_gather_object."
)
# gloo ends the process from a thread of its own, so Python never sees this error.
_IF_GLOO_ABORTED = (
    "If it printed 'op.preamble.length <= op.nbytes', the ranks passed tensors of different sizes"
    f" to one collective. {_UNEVEN_SIZES} Or they were in different collectives, as when one rank"
    " alone calls the wrapper: call model.module there."
)
SIGNAL_HINTS = {
    "SIGABRT": _IF_GLOO_ABORTED,
    "SIGKILL": "If nobody killed it, the system's log will show whether memory ran out.",
}
_SAME_STEPS = (
    "Give every rank the same number of batches, as DistributedSampler does, and have all ranks"
    " agree on an early stop with all_reduce."
)
_NOTE_SECONDS = 2.0  # a rank may close its connections a little before it ends
_FRESH_SECONDS = 30.0


def _world_size() -> int:
    dist = sys.modules.get("torch.distributed")
    if dist is not None and getattr(dist, "is_initialized", bool)():
        return int(dist.get_world_size())
    size = os.environ.get("WORLD_SIZE", "").strip()
    return int(size) if size.isdecimal() else 0


def _endings_of_peers() -> List[handover.Note]:
    """Return what other ranks have told our launcher of their own ends."""
    folder = handover.folder()
    if folder is None:
        return []
    reader, deadline = handover.Reader(folder), time.monotonic() + _NOTE_SECONDS
    while True:
        endings = [
            note
            for note in reader.new_notes()
            if note["parent"] == os.getppid()
            and (note["type"] == handover.END or note.get("lost_peer") is False)
        ]
        if endings or time.monotonic() > deadline:
            return endings
        time.sleep(0.05)


def _loop_counters(crash: Crash) -> str:
    """Return the whole numbers that the ``for`` loops around the user's line have reached."""
    if crash.line is None:
        return ""
    file, number = crash.line
    frame = next(f for f in reversed(crash.frames) if f.f_code.co_filename == file)
    around = [n for n in source.blocks_around(file, number)[::-1] if isinstance(n, ast.For)]
    names = [x.id for loop in around for x in ast.walk(loop.target) if isinstance(x, ast.Name)]
    counters = [f"{n} = {frame.f_locals[n]}" for n in names if type(frame.f_locals.get(n)) is int]
    return f", at {', '.join(counters)}" if counters else ""


def _lost_peer(crash: Crash) -> Optional[Advice]:
    endings = _endings_of_peers()
    if any(note["type"] == handover.CRASH for note in endings):
        return None  # the launcher's summary names that error
    call = tracebacks.collective(crash.frames)
    needed = f"was still needed{f' for {call}' if call else ''} here{_loop_counters(crash)}"
    if endings:
        who = ranks_text({rank for note in endings for rank in note["ranks"]}).capitalize()
        cause = f"{who} finished the script or called exit, with no uncaught error, but {needed}."
        fix = "Unless it printed a reason to exit, the ranks ran different numbers of "
        if call:
            return Advice(cause, f"{fix}collectives. Call {call} on every rank. {_SAME_STEPS}")
        return Advice(cause, f"{fix}steps. {_SAME_STEPS}")
    rank = this_rank()
    who = f"Rank {1 - rank[0]}" if rank and _world_size() == 2 else "Another rank"
    fix = f"If that rank shows an error, mend that one. {_IF_GLOO_ABORTED}"
    if tracebacks.module_being_wrapped(crash.frames) is not None:
        fix += " At the wrap, that means that their models differ."
    else:
        fix += f" If it simply finished, it ran fewer steps or collectives. {_SAME_STEPS}"
    return Advice(f"{who} has ended or closed its connection, but {needed}.", fix)


def _uneven_gather(crash: Crash) -> Optional[Advice]:
    shapes = sorted({tuple(t.shape) for t in tracebacks.collective_arguments(crash.frames)})
    if len(shapes) < 2 or tracebacks.collective(crash.frames) not in ("all_gather", "gather"):
        return None
    return Advice(
        f"{tracebacks.collective(crash.frames)} needs one size for the tensor of every rank and for"
        f" each entry of the list, but got {' and '.join(str(list(s)) for s in shapes[:4])}.",
        _UNEVEN_SIZES,
    )


def _not_contiguous(crash: Crash) -> Optional[Advice]:
    given = tracebacks.collective_arguments(crash.frames)
    strided = next((tensor for tensor in given if not tensor.is_contiguous()), None)
    if strided is None:
        return None
    return Advice(
        f"{tracebacks.collective(crash.frames)} got a tensor of shape {list(strided.shape)} that is"
        " not contiguous, as after a transpose or a slice.",
        "Write tensor = tensor.contiguous() first, before any zeros_like(tensor), and read the"
        " result from that tensor.",
    )


def _unfinished_checkpoint(crash: Crash) -> Optional[Advice]:
    path = tracebacks.path_being_loaded(crash.frames)
    if path is None or _world_size() < 2:
        return None
    if tracebacks.NOT_A_ZIP in crash.text and tracebacks.has_old_format(path):
        return None
    if abs(time.time() - os.path.getmtime(path)) > _FRESH_SECONDS:
        return None
    return Advice(
        f"{path} was incomplete when this rank read it, and was written only moments ago, so"
        " another rank was probably still writing it.",
        "Save on rank 0 alone, and call dist.barrier() on every rank before the load.",
    )


def _aborted_child(crash: Crash) -> Optional[Advice]:
    index = re.search(r"process (\d+) terminated", crash.text)
    return index and Advice(f"Process {index.group(1)} aborted outside Python.", _IF_GLOO_ABORTED)


ROWS = (
    KnownError("peer-ended", LOST_PEER, _lost_peer),
    KnownError("uneven-gather", "(?i)gather.*(tensor size|same size)", _uneven_gather),
    KnownError("rank-aborted", "terminated with signal SIGABRT", _aborted_child),
    KnownError("not-contiguous", "(has to|must) be (contiguous|non-overlapping)", _not_contiguous),
    KnownError(
        "unfinished-checkpoint",
        "^(EOFError|FileNotFoundError)|PytorchStreamReader failed|unexpected EOF|was truncated"
        rf"|ord\(\) expected a character|{tracebacks.NOT_A_ZIP}",
        _unfinished_checkpoint,
    ),
)
