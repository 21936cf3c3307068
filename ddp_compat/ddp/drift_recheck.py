"""Weights that differ as backward ends may be perturbed for that pass only, as SAM does it.

So before drift is reported their digests are taken again, once the optimizer has stepped.
"""

import contextlib
import functools
import types
from typing import Any, Callable, List, Optional, Sequence

from ..core.ledger import Ledger

_PASSES_TO_WAIT = 64  # gradients may be accumulated, or the optimizer never be used


class DriftRecheck:
    """This calls ``take`` once: after the next step of an optimizer, if there is one."""

    def __init__(self, take: Callable[[], List[str]], optimizers: Sequence[Any]) -> None:
        self._take = take
        self.digests: Optional[List[str]] = None
        self._passes_left = _PASSES_TO_WAIT if optimizers else 0
        self._taps = Ledger()
        for optimizer in optimizers:
            # On the object, because a scheduler will have put its own step() there.
            with contextlib.suppress(AttributeError):
                self._taps.set(optimizer, "step", self._tapped_step(optimizer))

    def _tapped_step(self, optimizer: Any) -> Any:
        original = optimizer.step

        # A new scheduler takes step() apart, and looks on it for an earlier scheduler's mark.
        @functools.wraps(getattr(original, "__func__", original))
        def step(_: Any, *args: Any, **kwargs: Any) -> Any:
            is_first = self._taps.open
            self.close()  # now, so that an optimizer inside this one does not count
            result = original(*args, **kwargs)
            if is_first:
                self.digests = self._take()
            return result

        return types.MethodType(step, optimizer)

    def before_forward(self) -> None:
        """Take the digests now, unless a step of an optimizer is still to be expected."""
        self._passes_left -= 1
        if self.digests is None and self._passes_left < 0:
            self.close()
            self.digests = self._take()

    def close(self) -> None:
        """Give the optimizers their own ``step`` back."""
        self._taps.undo()
