"""A rank that has waited too long asks the others where they are."""

import datetime
from typing import Dict, Optional

import torch.distributed as dist

from ...ddp.board import Board, printable
from ...launch.address import Address
from ...torch_api import groups
from .position import Position

_CONNECT_TIMEOUT = datetime.timedelta(seconds=10)


class Poll:
    def __init__(self, address: Optional[Address], generation: int) -> None:
        self.rank, self.world_size = dist.get_rank(), dist.get_world_size()
        self._address = address if address is not None and not address.path else None
        self._topic = f"stall/{generation}"
        self._connection: Optional[Board] = None
        self._question = 0  # the first that this rank has not answered

    def _board(self) -> Board:
        """Over TCP, a connection of our own: the training thread may be blocked on torch's."""
        if self._address is None:
            store = groups.default_store()
            if store is None:
                raise ConnectionError("there is no store")
            return Board(store, self._topic)
        if not self._address.is_listening():  # torch would find out too, but noisily
            raise ConnectionError(f"nothing listens at {self._address}")
        if self._connection is None:
            store = groups.connect(self._address.host, self._address.port, _CONNECT_TIMEOUT)
            self._connection = Board(store, self._topic)
        return self._connection

    def answer(self, position: Position) -> bool:
        """Returns whether another rank had asked."""
        board, first = self._board(), self._question
        while board.count(f"{self._question}/asked"):
            board.post(f"{self._question}/{self.rank}", position._asdict())
            self._question += 1
        return self._question > first

    def ask(self, position: Position) -> Optional[int]:
        """Returns the question's number, or None if another rank has just asked it."""
        question = self._question
        first = self._board().count(f"{question}/asked", add=1) == 1
        self.answer(position)
        return question if first else None

    def answers(self, question: int) -> Dict[int, Optional[Position]]:
        board = self._board()
        notes = {rank: board.read(f"{question}/{rank}") or {} for rank in range(self.world_size)}
        return {
            rank: Position(
                note["steps"], printable(note.get("waiting_in")), printable(note.get("line"))
            )
            if isinstance(note.get("steps"), int)
            else None
            for rank, note in notes.items()
        }
