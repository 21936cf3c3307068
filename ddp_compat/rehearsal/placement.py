"""Remember where the script believes each tensor to be.

A place is a GPU's index, ``HOST`` or ``PINNED``. It is recorded for the storage of a tensor that
is created or moved, so views share it. Other operations are not followed: their results count as
on the GPU that was used last, or on the host while none has been.
"""

import contextlib
import os
import threading
from typing import Any, Iterator, Optional

import torch
from torch import Tensor

from ..torch_api import devices
from . import gpus, seeds

HOST = -1
PINNED = -2


class _Latest(threading.local):
    """A thread that has used no GPU itself reads the class's value, which any thread sets."""

    place = HOST


_latest = _Latest()
_places = devices.StorageNotes()


def use(place: int) -> None:
    """Have computed tensors count as being in this place."""
    if place >= 0:
        seeds.start()
    _Latest.place = _latest.place = place


if hasattr(os, "register_at_fork"):  # a data loader's worker computes on the host
    os.register_at_fork(after_in_child=lambda: use(HOST))


@contextlib.contextmanager
def computing_on_host() -> Iterator[None]:
    """Have this thread's computed tensors count as on the host, inside a block."""
    before, _latest.place = _latest.place, HOST
    try:
        yield
    finally:
        if _latest.place == HOST:
            _latest.place = before if before >= 0 else _Latest.place


def latest() -> int:
    """Return the place of tensors that have no record."""
    return _latest.place


def recorded(tensor: Tensor) -> Optional[int]:
    """Return the place where the tensor was created or moved to, if it was."""
    storage = devices.storage_of(tensor)
    return None if storage is None else _places.get(storage)


def place_of(tensor: Tensor) -> int:
    """Return the place that the script is told of."""
    place = recorded(tensor)
    return _latest.place if place is None else place


def place_named(device: Any) -> Optional[int]:
    """Return the place that a value names, or None if it is neither a GPU nor the CPU."""
    return HOST if gpus.is_cpu(device) else gpus.index_of(device)


def device_at(place: int) -> torch.device:
    """Return the device that stands for a place."""
    return gpus.CPU if place < 0 else torch.device("cuda", place)


def record(tensor: Tensor, place: Optional[int]) -> Tensor:
    """Record the tensor's place, or with None forget it, and return the tensor."""
    record_storage(devices.storage_of(tensor), place)
    return tensor


def record_storage(storage: Any, place: Optional[int]) -> None:
    """Record the place of every tensor in an untyped storage."""
    if storage is not None:
        _places.set(storage, place)
    if place is not None and place >= 0:
        use(place)


def moved(source: Tensor, place: int, converted: Optional[Tensor] = None) -> Tensor:
    """Return ``source`` in a place. Like a real move, this copies it if it was elsewhere.

    ``converted`` is the result of a cast that was part of the same call.
    """
    if converted is not None and converted is not source:
        return record(converted, place)
    origin = recorded(source)
    if origin is None and place >= 0:
        return record(source, place)  # it may well be there already
    if origin is None:
        origin = latest()
    if origin == place or (origin, place) == (PINNED, HOST):
        if place >= 0:
            use(place)
        return source
    return record(source.clone(), place)
