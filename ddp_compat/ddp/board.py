"""Notes that ranks leave for each other in the store.

Anyone on the network can write there, so a note is JSON, and whatever else is found is no note.
"""

import json
import os
import re
from typing import Any, Dict, Optional


class Board:
    def __init__(self, store: Any, topic: str) -> None:
        self._store = store
        # torchrun can hand the same store to the next attempt. Each machine counts its own.
        one_machine = os.environ.get("LOCAL_WORLD_SIZE") == os.environ.get("WORLD_SIZE")
        attempt = os.environ.get("TORCHELASTIC_RESTART_COUNT", "0") if one_machine else "0"
        self._prefix = f"ddp_compat/{attempt}/{topic}/"

    def count(self, key: str, add: int = 0) -> int:
        return int(self._store.add(self._prefix + key, add))

    def post(self, key: str, note: Dict[str, Any]) -> None:
        self._store.set(self._prefix + key, json.dumps(note))
        self.count(key + "/posted", 1)

    def read(self, key: str) -> Optional[Dict[str, Any]]:
        """Never waits for the note, as a plain ``get`` would."""
        if not self.count(key + "/posted"):
            return None
        try:
            note = json.loads(self._store.get(self._prefix + key))
        except (ValueError, RecursionError):
            return None
        return note if isinstance(note, dict) else None


def printable(value: Any) -> str:
    """A field of a note, made fit for a message."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f]", " ", str(value))[:500]
