"""Warn when a sampler gives two epochs of training the same order.

A pass over a loader counts as training if a backward pass runs between two of its batches.
"""

import weakref
from typing import Any, MutableMapping, Optional, Tuple

import torch
from torch.utils.data import DataLoader

from ...core.arguments import Args, Call, Kwargs, with_parameters
from ...core.callsite import user_line
from ...core.findings import WARNED, Finding, deliver
from ...core.ledger import Ledger
from ...torch_api import compiler, data_iterators

_SHORT_PASSES = 3  # one that is cut short may be a warm-up, which can share the first epoch


def _sampler_with_epoch(loader: Any) -> Any:
    """Return the sampler that shuffles by ``set_epoch``, or None if the loader has none."""
    batches = loader.batch_sampler
    for sampler in (batches, getattr(batches, "sampler", None), loader.sampler):
        if hasattr(sampler, "set_epoch") and isinstance(getattr(sampler, "epoch", None), int):
            return sampler if getattr(sampler, "shuffle", True) else None
    return None


class _Pass:
    """One pass over a loader."""

    def __init__(self, sampler: Any) -> None:
        self.sampler = sampler
        self.line = user_line()
        self.backwards_at_fetch: Optional[int] = None
        self.order: Optional[Tuple[int, Any]] = None  # the epoch and the seed, once it trains
        self.repeats = 1
        self.complete = False


class _Epochs:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._backwards = 0
        self._by_iterator: MutableMapping[Any, _Pass] = weakref.WeakKeyDictionary()
        self._last_trained: MutableMapping[Any, _Pass] = weakref.WeakKeyDictionary()  # by sampler

    def backward(self, original: Call, args: Args, kwargs: Kwargs) -> Any:
        """Count a backward pass."""
        self._backwards += 1
        return original(*args, **kwargs)

    def begin(self, original: Call, loader: Any) -> Any:
        """Start a pass, if the loader's sampler shuffles by its epoch."""
        iterator = original(loader)
        with self._ledger.contained():
            sampler = _sampler_with_epoch(loader)
            if sampler is not None and isinstance(iterator, tuple(data_iterators.classes())):
                self._by_iterator[iterator] = _Pass(sampler)
        return iterator

    def fetch(self, original: Call, iterator: Any) -> Any:
        """Note whether the last batch was trained on, and whether there is another."""
        current = self._by_iterator.get(iterator)
        if current is None:
            return original(iterator)
        if current.order is None:
            if current.backwards_at_fetch not in (None, self._backwards):
                with self._ledger.contained():
                    self._compare_with_last(current)
            current.backwards_at_fetch = self._backwards if torch.is_grad_enabled() else None
        try:
            return original(iterator)
        except StopIteration:
            current.complete = True
            raise

    def _compare_with_last(self, current: _Pass) -> None:
        sampler, current.sampler = current.sampler, None  # or the table would keep its own key
        current.order = sampler.epoch, getattr(sampler, "seed", None)
        last, self._last_trained[sampler] = self._last_trained.get(sampler), current
        if last is None or last.order != current.order:
            return
        current.repeats = last.repeats + 1
        if last.complete or current.repeats >= _SHORT_PASSES:
            cause = (
                f"This loader's {type(sampler).__name__} is still at epoch {sampler.epoch}, so this"
                " epoch has the batches of the last one, in the same order."
            )
            fix = "Call sampler.set_epoch(epoch) at the start of each epoch, before this loop."
            finding = Finding.here("check-data", "same-order", cause, fix, WARNED, at=current.line)
            deliver(finding, once_for=current.line)


def watch(ledger: Ledger) -> None:
    """Follow every loader, and every backward pass."""
    epochs = _Epochs(ledger)
    ledger.wrap(torch.autograd, "backward", compiler.unless_compiling(epochs.backward))
    ledger.wrap(DataLoader, "__iter__", compiler.unless_compiling(with_parameters(epochs.begin)))
    for iterator in data_iterators.classes():
        ledger.wrap(iterator, "__next__", compiler.unless_compiling(with_parameters(epochs.fetch)))
