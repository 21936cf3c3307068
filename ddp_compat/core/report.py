"""The file of ``--report``. Every process of the job merges its findings into it as they come.

So the file is complete however the job ends, and whichever launcher started the ranks.
"""

import json
import os
import time
from typing import Any, Dict, List

from .messages import log_once

VERSION = 1
VARIABLE = "_DDP_COMPAT_REPORT"  # the file's absolute path
_ABANDONED_SECONDS = 3.0  # a lock that nobody has touched for so long is a dead process's

Entry = Dict[str, Any]


def start(path: str) -> None:
    """Write an empty report, and have this process and its children add to it."""
    _write(_lock(path), path, [])
    os.environ[VARIABLE] = path


def add(entry: Entry) -> None:
    """Add a finding's fields to the report, if there is one."""
    path = os.environ.get(VARIABLE)
    if path:
        try:
            _write(_lock(path), path, _merged(_read(path), entry))
        except OSError as error:
            log_once("report", f"A finding is missing from {path}: {error.strerror}.")


def identity(entry: Entry) -> str:
    """Return a key that is equal for findings that differ only in their ranks."""
    return json.dumps(dict(entry, ranks=None), sort_keys=True)


def _merged(entries: List[Entry], new: Entry) -> List[Entry]:
    for entry in entries:
        if identity(entry) == identity(new):
            entry["ranks"] = sorted({*entry["ranks"], *new["ranks"]})
            return entries
    return [*entries, new]


def _read(path: str) -> List[Entry]:
    try:
        with open(path, encoding="utf-8") as file:
            return [dict(entry) for entry in json.load(file)["findings"]]
    except (OSError, ValueError, LookupError, TypeError):  # the script has removed or replaced it
        return []


def _lock(path: str) -> int:
    """Create the file that will replace the report. Only one process at a time can."""
    seen, since = None, time.monotonic()
    while True:
        try:
            return os.open(path + ".lock", os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666)
        except FileExistsError:
            time.sleep(0.005)
        try:
            changed = os.lstat(path + ".lock").st_mtime_ns
            if changed != seen:
                seen, since = changed, time.monotonic()
            elif time.monotonic() - since > _ABANDONED_SECONDS:
                os.remove(path + ".lock")
        except FileNotFoundError:
            pass


def _write(lock: int, path: str, entries: List[Entry]) -> None:
    try:
        with os.fdopen(lock, "w", encoding="utf-8") as file:
            file.write(json.dumps({"version": VERSION, "findings": entries}, indent=2) + "\n")
        os.replace(path + ".lock", path)
    except OSError:
        os.remove(path + ".lock")
        raise
