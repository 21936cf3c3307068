"""Our keys in the store through which the ranks found each other.

Anyone on the network can write there, so a note is JSON, and whatever else is found is no note.
"""

import contextlib
import json
import re
from typing import Any, Dict, List

import torch.distributed as dist

Note = Dict[str, Any]

# What a store that has gone away raises. That is no error of the job's.
STORE_ERRORS = (RuntimeError, OSError, ValueError)


class StoreNamespace:
    """Gives access to the keys under one prefix. No method waits for another rank."""

    def __init__(self, store: Any, prefix: str) -> None:
        self._store = store
        self._prefix = f"ddp_compat/{prefix}/"

    def add(self, key: str, amount: int) -> int:
        """Add to a counter, which starts at 0, and return its new value."""
        return int(self._store.add(self._prefix + key, amount))

    def reset(self, key: str, value: int) -> None:
        """Set a counter."""
        self._store.set(self._prefix + key, str(value))

    def append(self, key: str, note: Note) -> None:
        """Add a note to a list."""
        text = json.dumps(note)
        if self._can_append():
            self._store.append(self._prefix + key, "\n" + text)
        else:
            self._store.set(f"{self._prefix}{key}/{self.add(key, 1)}", text)

    def notes(self, key: str) -> List[Note]:
        """Return a list to which this rank has appended, oldest first."""
        if self._can_append():
            lines = self._store.get(self._prefix + key).splitlines()
        else:
            count = self.add(key, 0)  # one of these that is not written yet is being written now
            lines = [self._store.get(f"{self._prefix}{key}/{at + 1}") for at in range(count)]
        return [note for note in map(parse_note, lines) if note]

    def _can_append(self) -> bool:
        """From torch 2.1 a TCP store appends in place. A file store would write it all again."""
        return isinstance(self._store, dist.TCPStore) and hasattr(self._store, "append")


def parse_note(text: bytes) -> Note:
    """Return the note in this text, or an empty one."""
    with contextlib.suppress(ValueError, RecursionError):
        note = json.loads(text)
        if isinstance(note, dict):
            return note
    return {}


def printable(value: Any) -> str:
    """Make a field of a note fit for a message."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f]", " ", str(value))[:500]
