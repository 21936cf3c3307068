"""Checkpoints can be loaded onto pretended GPUs, and data loaders can pin their batches."""

import weakref
from typing import Any

import torch

from ..core.arguments import Call, with_parameters
from ..core.ledger import Ledger
from ..torch_api import devices
from . import gpus, placement

_pinning: "weakref.WeakSet[Any]" = weakref.WeakSet()  # the iterators of loaders that pin


def apply(ledger: Ledger) -> None:
    """Wrap the places where ``torch.load`` and a data loader put data on a device."""
    ledger.wrap(torch.serialization, "default_restore_location", _restore)
    ledger.wrap(torch.serialization, devices.RESTORE_LOCATION_FOR, _choose_restore)
    ledger.wrap(devices.STORAGE_BASE, "cuda", _storage_cuda)
    ledger.wrap(
        devices.STORAGE_BASE, "pin_memory", with_parameters(lambda _, self, device=None: self)
    )
    if hasattr(torch.jit, "load"):
        ledger.wrap(torch.jit, "load", _load_script)
    ledger.wrap(devices.LOADER_ITERATOR, "__init__", _start_iterating)
    ledger.wrap(devices.LOADER_ITERATOR, "__next__", _next_batch)


@with_parameters
def _restore(restore: Call, storage: Any, location: str) -> Any:
    index = gpus.index_of(location)
    if index is None:
        return restore(storage, location)
    placement.record_storage(devices.untyped(storage), index)
    return storage


@with_parameters
def _choose_restore(choose: Call, map_location: Any) -> Any:
    """A file written under ``--cpu`` says "cpu" for every tensor, so only a request counts."""

    def to_host(storage: Any, location: str) -> Any:
        placement.record_storage(devices.untyped(storage), placement.HOST)
        return storage

    return to_host if gpus.is_cpu(map_location) else choose(map_location)


@with_parameters
def _storage_cuda(_: Call, self: Any, device: Any = None, non_blocking: bool = False) -> Any:
    placement.record_storage(self, gpus.index_or_current(device))
    return self


@with_parameters
def _load_script(load: Call, f: Any, map_location: Any = None, *rest: Any, **options: Any) -> Any:
    return load(f, gpus.CPU, *rest, **options)


@with_parameters
def _start_iterating(start: Call, self: Any, loader: Any) -> Any:
    """torch would warn that there is no GPU, and skip a batch's own ``pin_memory`` method."""
    if not loader.pin_memory:
        return start(self, loader)
    _pinning.add(self)
    asked, loader.pin_memory = loader.pin_memory, False
    try:
        return start(self, loader)
    finally:
        loader.pin_memory = asked


@with_parameters
def _next_batch(next_batch: Call, self: Any) -> Any:
    with placement.computing_on_host():
        batch = next_batch(self)
    return devices.pin_batch(batch) if self in _pinning else batch
