"""Reach the other ranks of one wrapper, through the store or with a small collective."""

import json
import weakref
import zlib
from typing import Any, Callable, List, Optional, Sequence

import torch

from ..core import messages, settings
from ..torch_api import groups, streams
from .enrolment import Enrolment
from .guard import unguarded
from .meeting import Meeting
from .store import STORE_ERRORS, Note, StoreNamespace, parse_note

_NOTE_BYTES = 2048
NO_STORE = "there is no store in which to meet them"


def checksum(value: Any) -> int:
    """Return a number that is the same on every rank for which ``repr(value)`` is."""
    return zlib.crc32(repr(value).encode())


class Peers:
    """This owns what we know of the ranks of one process group, for one wrapper."""

    def __init__(self, group: Any) -> None:
        self.group = weakref.ref(group)
        self.index, self.size = int(group.rank()), int(group.size())
        members = groups.global_ranks(group)
        self.ranks = members or list(range(self.size))
        self.rank = self.ranks[self.index]
        self.shared_steps = 0  # those that every rank is known to have taken
        self._can_enrol = members is not None and self.size > 1
        self._enrolment: Optional[Enrolment] = None
        self._meetings = 0  # since the last shared step

    def enrol(self, kind: str) -> None:
        """Give the wrapper a name in the store, unless it has one."""
        if self._can_enrol and self._enrolment is None:
            family = f"{kind}-{checksum(self.ranks):x}"
            self._enrolment = Enrolment(family, self.index, self.size)

    def before_wrap(self) -> None:
        """Take the first stage of enrolling, which the constructor's collectives then publish."""
        self.enrol("wrap")
        if self._enrolment is not None:
            self._enrolment.advance()

    def decline_check_ins(self) -> None:
        """Have every rank learn that this one will not check in."""
        if self._enrolment is not None:
            self._enrolment.decline()

    def after_collective(self, device: torch.device) -> None:
        """Go on enrolling, after a collective of torch's in which every rank took part."""
        if self._enrolment is not None and self._enrolment.everyone is None:
            streams.wait_for(device)  # on a GPU the collective may only be queued
            self._enrolment.advance()

    def count_shared_step(self) -> None:
        """Note a step in which every rank took part."""
        self.shared_steps += 1
        self._meetings = 0

    def all_check_in(self) -> Optional[bool]:
        """Return whether every rank tracks the wrapper, or None if that is not known yet."""
        if not self._can_enrol:
            return self.size == 1
        return self._enrolment.everyone if self._enrolment else None

    def namespace(self, topic: str) -> StoreNamespace:
        """Return keys that all ranks share until their next step. This raises without a store."""
        if self._enrolment is None:
            raise ConnectionError("this wrapper has no keys in the store")
        return self._enrolment.namespace(f"{topic}/{self.shared_steps}")

    def exchange(self, numbers: Sequence[int], device: torch.device) -> List[List[int]]:
        """Return every rank's value for each number. This is a collective."""
        with unguarded:
            return groups.gather_numbers(self.group(), numbers, device)

    def all_agree(self, value: Any, device: torch.device) -> bool:
        """Return whether every rank has this value. This is a collective."""
        return len(set(self.exchange([checksum(value)], device)[0])) == 1

    def share(self, note: Note, device: torch.device) -> List[Note]:
        """Return every rank's note; one that is too long arrives empty. This is a collective."""
        text = json.dumps(note).encode()[:_NOTE_BYTES].ljust(_NOTE_BYTES)
        return [parse_note(bytes(row)) for row in zip(*self.exchange(text, device))]

    def meet(self, seconds: float, still_waiting: Callable[[str], None]) -> Optional[str]:
        """Wait this long for every rank to come. Return None if they did, or else who did not."""
        if self.size == 1:
            return None
        self._meetings += 1
        try:
            meeting = Meeting(self.namespace(f"meeting{self._meetings}"), self.index, self.size)
            patience = settings.wait_seconds(settings.START_WAIT)
            if patience < seconds and not meeting.wait(patience):
                still_waiting(self._absent_from(meeting))
            meeting.wait(seconds)
            return None if meeting.leave() else self._absent_from(meeting)
        except STORE_ERRORS:
            return NO_STORE

    def _absent_from(self, meeting: Meeting) -> str:
        count, known = meeting.count_absent(), [self.ranks[at] for at in meeting.some_absent()]
        if count <= 0:
            return "another rank had stopped waiting when the last one came"
        who = messages.ranks_text(known) if len(known) == count else f"{count} of {self.size} ranks"
        return f"{who} did not come"
