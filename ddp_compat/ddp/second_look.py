"""Weights that differ as backward ends may be perturbed for that pass only, as SAM does it.

So before drift is reported they are looked at again, once the optimizer has stepped.
"""

import contextlib
import functools
import types
from typing import Any, Callable, Dict, List, Optional, Sequence, Tuple

from ..core.ledger import Ledger

Digests = Optional[List[str]]


class SecondLook:
    def __init__(self, take: Callable[[], Digests], optimizers: Sequence[Any]) -> None:
        self._take = take
        self._taken: List[Digests] = []
        self._taps = Ledger()
        for optimizer in optimizers:
            # On the object, because a scheduler will have put its own step() there.
            around = functools.partial(self._around_step, optimizer.step)
            step = _as_method_of(optimizer, lambda *a, f=around, **k: f(a, k), optimizer.step)
            with contextlib.suppress(AttributeError):
                self._taps.set(optimizer, "step", step)

    def _around_step(
        self, step: Callable[..., Any], args: Tuple[Any, ...], kwargs: Dict[str, Any]
    ) -> Any:
        self.close()  # first, so that an optimizer inside this one does not count
        result = step(*args, **kwargs)
        self.digests()
        return result

    def digests(self) -> Digests:
        """Taken now, if no optimizer has stepped."""
        self.close()
        if not self._taken:
            self._taken.append(self._take())
        return self._taken[0]

    def close(self) -> None:
        self._taps.undo()


def _as_method_of(optimizer: Any, wrapper: Any, original: Any) -> Any:
    """A new scheduler takes step() apart, and looks on it for an earlier scheduler's mark."""

    @functools.wraps(getattr(original, "__func__", original))
    def step(_: Any, *args: Any, **kwargs: Any) -> Any:
        return wrapper(*args, **kwargs)

    return types.MethodType(step, optimizer)
