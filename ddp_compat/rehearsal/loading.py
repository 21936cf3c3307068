"""Checkpoints can be loaded onto pretended GPUs, and data loaders can pin their batches."""

import weakref
from typing import Any

import torch

from ..core.arguments import Args, Call, Kwargs
from ..core.ledger import Ledger
from ..torch_api import devices
from . import gpus, placement

_pinning: "weakref.WeakSet[Any]" = weakref.WeakSet()  # the iterators of loaders that pin


def apply(ledger: Ledger) -> None:
    """Wrap the places where ``torch.load`` and a data loader put data on a device."""
    ledger.wrap(torch.serialization, "default_restore_location", _restore)
    ledger.wrap(torch.serialization, devices.RESTORE_LOCATION_FOR, _choose_restore)
    ledger.wrap(devices.STORAGE_BASE, "cuda", _storage_cuda)
    ledger.wrap(devices.STORAGE_BASE, "pin_memory", lambda _, args, kwargs: args[0])
    if hasattr(torch.jit, "load"):
        ledger.wrap(torch.jit, "load", _load_script)
    ledger.wrap(devices.LOADER_ITERATOR, "__init__", _start_iterating)
    ledger.wrap(devices.LOADER_ITERATOR, "__next__", _next_batch)


def _restore(restore: Call, args: Args, kwargs: Kwargs) -> Any:
    storage, location = (*args, *kwargs.values())
    index = gpus.index_of(location)
    if index is None:
        return restore(storage, location)
    placement.record_storage(devices.untyped(storage), index)
    return storage


def _choose_restore(choose: Call, args: Args, kwargs: Kwargs) -> Any:
    """A file written under ``--cpu`` says "cpu" for every tensor, so only a request counts."""

    def to_host(storage: Any, location: str) -> Any:
        placement.record_storage(devices.untyped(storage), placement.HOST)
        return storage

    return to_host if gpus.is_cpu(args[0]) else choose(*args, **kwargs)


def _storage_cuda(_: Call, args: Args, kwargs: Kwargs) -> Any:
    device = args[1] if len(args) > 1 else kwargs.get("device")
    placement.record_storage(args[0], gpus.index_or_current(device))
    return args[0]


def _load_script(load: Call, args: Args, kwargs: Kwargs) -> Any:
    options = dict(zip(("f", "map_location"), args), **kwargs)
    options.pop("map_location", None)
    return load(options.pop("f"), gpus.CPU, *args[2:], **options)


def _start_iterating(start: Call, args: Args, kwargs: Kwargs) -> Any:
    """torch would warn that there is no GPU, and skip a batch's own ``pin_memory`` method."""
    iterator, loader = (*args, *kwargs.values())
    if not loader.pin_memory:
        return start(*args, **kwargs)
    _pinning.add(iterator)
    asked, loader.pin_memory = loader.pin_memory, False
    try:
        return start(*args, **kwargs)
    finally:
        loader.pin_memory = asked


def _next_batch(next_batch: Call, args: Args, kwargs: Kwargs) -> Any:
    with placement.computing_on_host():
        batch = next_batch(*args, **kwargs)
    return devices.pin_batch(batch) if args[0] in _pinning else batch
