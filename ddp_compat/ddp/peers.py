"""The other ranks of one wrapper: who has the shim, meeting them, and trading a few numbers."""

import collections
import contextlib
import time
import zlib
from typing import Any, Callable, Counter, List, Optional, Sequence

import torch
import torch.distributed as dist

from ..core import settings
from ..torch_api import groups
from .board import Board, printable

_DEFAULT_TIMEOUT_SECONDS = 1800  # torch's, for releases whose store does not tell
_enrolled: Counter[str] = collections.Counter()


def checksum(value: Any) -> int:
    return zlib.crc32(repr(value).encode())


class Peers:
    def __init__(self, group: Any) -> None:
        self._group = group
        self.index = int(group.rank())
        self.size = int(group.size())
        self._members = groups.global_ranks(group)
        self.ranks = self._members or list(range(self.size))
        self.rank = self.ranks[self.index]
        self.topic: Optional[str] = None
        self._all_check_in: Optional[bool] = True if self.size == 1 else None
        self._meetings = 0

    def board(self) -> Optional[Board]:
        store = groups.default_store() if self._members and self.size > 1 else None
        return None if store is None or self.topic is None else Board(store, self.topic)

    def enrol(self, kind: str, checks_in: bool) -> None:
        """Ranks wrap their models in the same order, so counting gives each wrapper its name."""
        family = f"{kind}-{checksum(self.ranks):x}"
        _enrolled[family] += 1
        self.topic = f"{family}-{_enrolled[family]}"
        if not checks_in or self.size > 1 and not self._count_members(add=1):
            self._all_check_in = False

    def _count_members(self, add: int = 0) -> int:
        with contextlib.suppress(Exception):  # a store that is gone is no reason to stop training
            board = self.board()
            return board.count("members", add) if board else 0
        return 0

    def look_for_everyone(self) -> None:
        """Early, so that training does not depend on the store if it can be helped."""
        if self._all_check_in is None and self._count_members() >= self.size:
            self._all_check_in = True

    def all_known_to_check_in(self) -> bool:
        return self._all_check_in is True

    def all_check_in(self, device: torch.device) -> bool:
        """Ask only after a reduction: by then every rank that will ever enrol has done so."""
        if self._all_check_in is None:
            torch.zeros(1, device=device).item()  # on a GPU the reduction may only be queued
            self._all_check_in = self._count_members() >= self.size
        return self._all_check_in

    def exchange(self, numbers: Sequence[int], device: torch.device) -> List[List[int]]:
        """A collective. Returns, for each number, every rank's value."""
        mine = torch.tensor(numbers, dtype=torch.int64, device=device)
        table = mine.repeat(self.size, 1)
        if self.size > 1:
            self._group.allgather([list(table)], [mine]).wait()
        rows: List[List[int]] = table.t().tolist()
        return rows

    def meet(self, about: str, overdue: Callable[[List[int]], None]) -> None:
        """Wait in the store, where waiting cannot be mistaken for another rank's collective."""
        self._meetings += 1
        key = f"meeting/{self._meetings}"
        try:
            board = self.board()
            if board is None:
                return
            board.post(f"{key}/{self.rank}", {"about": about})
            arrived = board.count(key, add=1)
        except (RuntimeError, OSError):
            return  # without a store, the collective that follows is the meeting
        started, pause, told = time.monotonic(), 0.0001, False
        while arrived < self.size:
            waited = time.monotonic() - started
            if not told and waited >= settings.wait_seconds(settings.START_WAIT):
                told = True
                overdue([rank for rank in self.ranks if not board.read(f"{key}/{rank}")])
            if waited > _timeout_seconds():
                raise RuntimeError(f"Timed out waiting for the other ranks. {about}")
            time.sleep(pause)
            pause = min(pause * 1.3, 0.25)
            arrived = board.count(key)

    def brought_to_meeting(self) -> List[str]:
        """What each rank said at the last meeting."""
        board = self.board()
        notes = [board and board.read(f"meeting/{self._meetings}/{rank}") for rank in self.ranks]
        return [printable(note.get("about")) for note in notes if note]

    def collectives_issued(self) -> Optional[int]:
        return groups.collectives_issued(self._group)


def _timeout_seconds() -> float:
    """A rank that died would otherwise hold the others longer than any collective could."""
    timeout = getattr(groups.default_store() if dist.is_initialized() else None, "timeout", None)
    return float(timeout.total_seconds()) if timeout else _DEFAULT_TIMEOUT_SECONDS
