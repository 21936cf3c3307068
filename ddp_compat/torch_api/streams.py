"""Reads from a device whose work is queued, in the ways that CUDA allows."""

import contextlib
from typing import Any, Iterator

import torch


def module_of(device: torch.device) -> Any:
    """Return ``torch.cuda``, or its like for another type of device, or None for the CPU."""
    return None if device.type == "cpu" else getattr(torch, device.type, None)


def current(device: torch.device) -> Any:
    """Return the stream on which this thread queues work, or None if the device has none."""
    module = module_of(device)
    return module.current_stream(device) if hasattr(module, "default_stream") else None


def is_capturing(device: torch.device) -> bool:
    """Return whether a graph is being captured, so that nothing can be read from the device."""
    return bool(getattr(module_of(device), "is_current_stream_capturing", bool)())


def wait_for(device: torch.device) -> None:
    """Return once the work that is queued on the device's current stream is done."""
    if device.type != "cpu" and not is_capturing(device):
        with reading_from(device):
            torch.zeros(1, device=device).item()


@contextlib.contextmanager
def reading_from(device: torch.device) -> Iterator[None]:
    """Allow reads in this block. A script that has CUDA refuse them means its own code."""
    module = module_of(device)
    mode = getattr(module, "get_sync_debug_mode", int)()
    with contextlib.ExitStack() as restore:
        if mode:
            module.set_sync_debug_mode(0)
            restore.callback(module.set_sync_debug_mode, mode)
        yield
