"""These errors come from what torch, NumPy and Python have removed.

Most rows are derived from the tables that restore it.
"""

import functools
import linecache
import re
import sys
from typing import Optional, Union

from ...legacy import install, numpy_rows, python_rows, torch_rows
from ...legacy.rows import Behaviour, Name, Table
from ...torch_api import remains, removed
from .known import CauseAndFix, Crash, KnownError

_LEGACY = "python -m ddp_compat --legacy, or set DDP_COMPAT_ENABLE=legacy"


def _removed(table: Table, row: Union[Name, Behaviour], crash: Crash) -> Optional[CauseAndFix]:
    if isinstance(row, Behaviour):
        called = " ".join(frame.f_code.co_name for frame in crash.frames)
        quoted = crash.text.partition("Traceback")[2]  # of a loader's worker
        if row.near and not re.search(row.near, f"{called} {crash.source_line} {quoted}"):
            return None
        if not row.paths:
            return row.cause, row.fix
    if table.patch in install.applied:
        return f"{row.cause} {table.patch} is on, but does not cover this use.", row.fix
    return row.cause, f"{row.fix} Or, to restore the old way, use {_LEGACY}."


def _fft_as_function(crash: Crash) -> Optional[CauseAndFix]:
    if not re.search(r"\btorch\.fft\(", crash.source_line + crash.text):
        return None
    return _removed(torch_rows.TABLE, torch_rows.FFT_AS_FUNCTION, crash)


def _async_keyword(crash: Crash) -> Optional[CauseAndFix]:
    if not re.search(r"\basync\s*=", getattr(crash.error, "text", None) or ""):
        return None
    return "async has been a reserved word since Python 3.7.", "Write non_blocking= for async=."


def _abstract_dataset(crash: Crash) -> Optional[CauseAndFix]:
    dataset = getattr(sys.modules.get("torch.utils.data"), "IterableDataset", None)
    names = [cls.__name__ for cls in dataset.__subclasses__()] if dataset else []
    if "__iter__" in crash.text or not any(f"class {name} " in crash.text for name in names):
        return None
    return _removed(torch_rows.TABLE, torch_rows.ABSTRACT_DATASET, crash)


def _divided_index(crash: Crash) -> Optional[CauseAndFix]:
    """Explain a float index if the failing line, or what it names, holds a plain division."""
    if crash.line is None:
        return None
    line, before = crash.source_line, linecache.getlines(crash.line.file)[: crash.line.number]
    divided = re.findall(
        r"(\w+) *=[^=#\n]*(?:[^/\n]/[^/]|\bdiv\((?!.*rounding_mode))", "".join(before[-20:])
    )
    if not re.search("[^/]/[^/]", line) and not set(divided) & set(re.findall(r"\w+", line)):
        return None
    return (
        "This index holds floats, and comes after a division. Up to torch 1.5, / on integer tensors"
        " gave integers. That is not restored, because today it is legal and means something else.",
        "Write // for /.",
    )


def _needs_pickle(crash: Crash) -> Optional[CauseAndFix]:
    if any(map(removed.is_explicitly_safe_load, crash.frames)):
        return None
    cause = "This file holds more than weights, which torch.load has refused since torch 2.6."
    if remains.NOT_A_ZIP in crash.text:
        path = remains.path_being_loaded(crash.frames)
        if path is not None and not remains.has_old_format(path):
            return None  # it is damaged, or still being written
        cause = "This file has the format of torch 1.5 and earlier, which torch.load now refuses."
    return (
        cause,
        "Unpickling a file lets it run any code. If you trust every file that this job loads, use"
        " python -m ddp_compat --enable trust-checkpoints, which --legacy does not include. Or pass"
        " weights_only=False to this call.",
    )


ROWS = (
    KnownError(
        "checkpoint-needs-pickle",
        r"Weights only load failed|Cannot use ``weights_only=True`` with",
        _needs_pickle,
        "trust-checkpoints",
    ),
    KnownError(
        "torch-six",
        r"No module named 'torch\._six'|from 'torch\._six'|'torch' has no attribute '_six'",
        ("torch._six has been removed.", f"Use Python's own names, or use {_LEGACY}."),
        "old-torch",
    ),
    KnownError(
        "removed-keyword",
        r"^TypeError: (\w+LR|\w+Plateau|\w+Restarts)\.__init__\(\) got an unexpected .* 'verbose'",
        ("torch's schedulers no longer take verbose.", "Leave it out: it changed no result."),
        "old-torch",
    ),
    KnownError("removed-name", "'module' object is not callable", _fft_as_function, "legacy-torch"),
    KnownError(
        "removed-behaviour", torch_rows.ABSTRACT_DATASET.error, _abstract_dataset, "legacy-torch"
    ),
    KnownError(
        "removed-behaviour",
        r"tensors used as indices must be long|Expected dtype int(32|64).* for index",
        _divided_index,
        "legacy-torch",
    ),
    KnownError(
        "removed-behaviour",
        torch_rows.SCHEDULER_BASE.error,
        functools.partial(_removed, torch_rows.TABLE, torch_rows.SCHEDULER_BASE),
        "legacy-torch",
    ),
    KnownError("removed-behaviour", "^SyntaxError", _async_keyword, "legacy-python"),
    *(
        KnownError(kind, row.error, functools.partial(_removed, table, row), table.patch)
        for table in (torch_rows.TABLE, numpy_rows.TABLE, python_rows.TABLE)
        for kind, rows in (("removed-name", table.names), ("removed-behaviour", table.behaviours))
        for row in rows
    ),
)
