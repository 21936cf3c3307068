"""O1 is autocast with apex's rules, left on for the thread that called ``initialize``."""

import contextlib
import os
import threading
from typing import Any, Dict, Iterable, Iterator, List, Optional

import torch

from ddp_compat.core import versions
from ddp_compat.core.arguments import Args, Call, Kwargs, with_parameters
from ddp_compat.core.ledger import Ledger
from ddp_compat.torch_api import autocast

from . import rules

_CPU_HALF = torch.float16 if versions.torch_at_least(versions.FLOAT16_ON_CPU) else torch.bfloat16
_autocast: Any = torch.autocast


class _ThreadState(threading.local):
    suspended = False


half_types: Dict[str, torch.dtype] = {}  # by the type of each device that is being cast for
_thread = _ThreadState()
_rules: Dict[str, autocast.Rules] = {}
_ledger: Optional[Ledger] = None
_uncast_passes: List[None] = []  # a device runs its part of a pass on a thread of its own


def _block(device_type: str, enabled: bool) -> Any:
    # Without its cache, which only the end of a block would clear, no cast weight can go stale.
    dtype = half_types[device_type]
    return _autocast(device_type, dtype=dtype, enabled=enabled, cache_enabled=False)


def _set_autocast(device_type: str, enabled: bool) -> None:
    _block(device_type, enabled).__enter__()
    torch.autocast_decrement_nesting()


@contextlib.contextmanager
def _autocast_on_all(enabled: bool) -> Iterator[None]:
    with contextlib.ExitStack() as blocks:
        for device_type in half_types:
            blocks.enter_context(_block(device_type, enabled))
        yield


def switch_on(devices: Iterable[Any], allow_banned: bool) -> None:
    """Start casting on every device of the same type as one of these, besides any earlier ones."""
    changes()
    for device in devices:
        sample = torch.empty(0, device=device)
        device_type, real_type = sample.device.type, autocast.real_device_type(sample)
        if real_type in _rules and allow_banned:
            _rules.pop(real_type).remove()
        if real_type not in _rules:
            _rules[real_type] = rules.install(real_type, allow_banned)
        half_types[device_type] = _CPU_HALF if device_type == "cpu" else torch.float16
        _set_autocast(device_type, True)


def switch_off() -> None:
    """Stop casting, and restore every function that O1 has replaced."""
    global _ledger
    for device_type in half_types:
        _set_autocast(device_type, False)
    half_types.clear()
    while _rules:
        _rules.popitem()[1].remove()
    if _ledger is not None:
        _ledger.undo()
        _ledger = None


def changes() -> Ledger:
    """Return the ledger of what O1 has changed, which starts with its changes to torch."""
    global _ledger
    if _ledger is None:
        _ledger = Ledger()
        for name in ("backward", "grad"):
            _ledger.wrap(torch.autograd, name, _around_backward_pass)
        for name in autocast.CUSTOM_BACKWARD_METHODS:
            _ledger.wrap(autocast.CUSTOM_BACKWARD, name, _around_custom_backward)
        _ledger.wrap(torch.Tensor, "cpu", _around_cpu)
    return _ledger


def _around_backward_pass(run: Call, args: Args, kwargs: Kwargs) -> Any:
    """Keep autocast out of torch's own derivatives, which apex's casts never reach."""
    with _autocast_on_all(False), contextlib.ExitStack() as cleanup:
        if _thread.suspended:
            _uncast_passes.append(None)
            cleanup.callback(_uncast_passes.pop)
        return run(*args, **kwargs)


def _around_custom_backward(backward: Call, args: Args, kwargs: Kwargs) -> Any:
    """Cast inside a hand-written ``backward``, whose saved tensors may mix precisions."""
    with _autocast_on_all(not _uncast_passes):
        return backward(*args, **kwargs)


@with_parameters
def _around_cpu(original: Call, tensor: Any, *args: Any, **kwargs: Any) -> Any:
    """Have half-precision tensors arrive on the host in float32."""
    if is_on() and tensor.dtype in rules.HALVES and tensor.device.type in half_types:
        tensor = tensor.float()
    return original(tensor, *args, **kwargs)


def _switch_off_in_worker() -> None:
    """Stop casting in a forked data-loader worker. It may not touch CUDA, so leave that be."""
    if "cpu" in half_types:
        _set_autocast("cpu", False)
    half_types.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_switch_off_in_worker)


def is_on() -> bool:
    """Return whether O1 is on, and this thread is outside ``disable_casts``."""
    return bool(half_types) and not _thread.suspended


@contextlib.contextmanager
def disable_casts() -> Iterator[None]:
    """Run a block without O1's casts."""
    before, _thread.suspended = _thread.suspended, True
    try:
        with _autocast_on_all(False):
            yield
    finally:
        _thread.suspended = before
