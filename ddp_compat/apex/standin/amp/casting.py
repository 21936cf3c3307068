"""O1: autocast, left on for the thread that called ``initialize``."""

import contextlib
import os
import threading
from typing import Any, Dict, Iterable, Iterator

import torch

from ddp_compat.core import versions

_CPU_HALF = torch.float16 if versions.torch_at_least(versions.FLOAT16_ON_CPU) else torch.bfloat16
_autocast: Any = torch.autocast


class _ThreadState(threading.local):
    suspended = False


half_types: Dict[str, torch.dtype] = {}  # by the type of each device that is being cast for
_thread = _ThreadState()


def _set_autocast(device_type: str, enabled: bool) -> None:
    # Without its cache, which only the end of a block would clear, no cast weight can go stale.
    dtype = half_types[device_type]
    _autocast(device_type, dtype=dtype, enabled=enabled, cache_enabled=False).__enter__()
    torch.autocast_decrement_nesting()


def switch_on(device_types: Iterable[str]) -> None:
    for device_type in device_types:
        half_types[device_type] = _CPU_HALF if device_type == "cpu" else torch.float16
        _set_autocast(device_type, True)


def switch_off() -> None:
    for device_type in half_types:
        _set_autocast(device_type, False)
    half_types.clear()


def _switch_off_in_worker() -> None:
    """A forked data-loader worker inherits autocast. It may not touch CUDA, so leave that be."""
    if "cpu" in half_types:
        _set_autocast("cpu", False)
    half_types.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_switch_off_in_worker)


def is_on() -> bool:
    return bool(half_types) and not _thread.suspended


@contextlib.contextmanager
def disable_casts() -> Iterator[None]:
    before, _thread.suspended = _thread.suspended, True
    try:
        with contextlib.ExitStack() as blocks:
            for device_type, dtype in half_types.items():
                blocks.enter_context(_autocast(device_type, dtype=dtype, enabled=False))
            yield
    finally:
        _thread.suspended = before
