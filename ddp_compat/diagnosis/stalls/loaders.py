"""Notice when a data loader that fed training runs out. That tells uneven batches from a break."""

import weakref
from typing import Any, Optional

from ...core.arguments import Args, Call, Kwargs
from ...core.ledger import Ledger
from ...ddp import taps
from ...torch_api import compiler, data_iterators

_STEPS_AHEAD = 2  # a prefetcher reads this far ahead of training


class LoaderWatcher:
    """This owns the step at which a training loader last ran out."""

    def __init__(self, ledger: Ledger) -> None:
        self._first_steps: "weakref.WeakKeyDictionary[Any, int]" = weakref.WeakKeyDictionary()
        self._ran_out_at: Optional[int] = None
        for iterator in data_iterators.classes():
            ledger.wrap(iterator, "__next__", compiler.unless_compiling(self._around_next))

    def _around_next(self, original: Call, args: Args, kwargs: Kwargs) -> Any:
        first_step = self._first_steps.setdefault(args[0], taps.steps_finished)
        try:
            return original(*args, **kwargs)
        except StopIteration:
            if taps.steps_finished > first_step:
                self._ran_out_at = taps.steps_finished
            raise

    def just_ran_out(self) -> bool:
        """Return whether the steps stopped with the end of a loader."""
        return (
            self._ran_out_at is not None and taps.steps_finished - self._ran_out_at <= _STEPS_AHEAD
        )
