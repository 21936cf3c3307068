"""Record what casts did to a model. Nothing here communicates: other ranks may not be there."""

from typing import Any, Dict, List, Optional, Tuple

import torch
from torch import nn

from ..core.callsite import Line, user_line
from ..torch_api import modules
from .peers import checksum

_WIDTH = {torch.float32: 1, torch.float64: 2}  # each holds every value of the narrower floats


class CastLog:
    """This holds the casts of which the other ranks have not been told."""

    def __init__(self, buffer_dtypes: List[torch.dtype]) -> None:
        self.line: Optional[Line] = None  # None if they left no trace
        self.losses = 0  # a checksum of those that rounded something, or cut a parameter off
        self.since_forward = False  # there was one since the last training pass
        self.buffer_dtypes = buffer_dtypes  # as of that pass
        self._latest_line: Optional[Line] = None
        # For each tensor that they left changed, the dtype that would undo that, or None.
        self._traces: Dict[Tuple[int, int], Any] = {}

    def record(self, layer: nn.Module, before: modules.Types, is_trained: bool, step: int) -> None:
        """Record a cast that changed the layer's own tensors."""
        # Of "half ... float", name the first; of "double ... half" a step apart, the second.
        if not self.since_forward or not self.line:
            self._latest_line = user_line()
        self.since_forward = True
        dtypes = [dtype for dtype, _ in modules.types_in(layer)]
        if is_trained:
            self._traces[id(layer), 0] = None
            self._record_loss((step, dtypes))
        elif self._rounds(layer, [dtype for dtype, _ in before], dtypes):
            self._record_loss(dtypes)
        else:
            self.line = (self.line or self._latest_line) if self._traces else None

    def _record_loss(self, description: Any) -> None:
        self.line = self._latest_line
        self.losses = checksum((self.losses, description))

    def _rounds(self, layer: nn.Module, before: List[Any], after: List[Any]) -> bool:
        """A frozen layer may be moved, or widened and put back, and that leaves no trace."""
        rounds = False
        for at, (old, new) in enumerate(zip(before, after)):
            key = id(layer), at
            original = self._traces.setdefault(key, old) if new != old else None
            if original == new:
                del self._traces[key]
            elif original is not None and not _is_wider(new, original):
                self._traces[key], rounds = None, True
        return rounds

    def note_forward(self, buffer_dtypes: List[torch.dtype]) -> None:
        """Note that a training pass has taken the casts so far into account."""
        self.since_forward, self.buffer_dtypes = False, buffer_dtypes

    def clear(self) -> None:
        """Forget the casts, which the other ranks now know of."""
        self.line, self.losses = None, 0
        self._traces.clear()


def _is_wider(new: torch.dtype, old: torch.dtype) -> bool:
    return old.is_floating_point and _WIDTH.get(new, 0) > _WIDTH.get(old, 0)
