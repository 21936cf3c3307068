"""The pretended GPUs: how many there are, their names, and which is the current one."""

import operator
import os
import threading
from typing import Any, Optional

import torch

from ..core import findings, messages, settings
from ..launch import schedulers, variables

CPU = torch.device("cpu")
DEFAULT_COUNT = 2


class _ThreadState(threading.local):
    current = 0


_thread = _ThreadState()


def count() -> int:
    """Return the number of GPUs. The first answer is kept in the variable, for children too."""
    number = variables.number_in(settings.CPU_DEVICES)
    if number is None or number < 1:
        given = variables.text_of(settings.CPU_DEVICES)
        if given:
            text = f"{settings.CPU_DEVICES}={given!r} is ignored: it must be 1 or more."
            messages.log_once("settings", text)
        number = _default_count()
        os.environ[settings.CPU_DEVICES] = str(number)
    return number


def _default_count() -> int:
    launched = variables.number_in("LOCAL_WORLD_SIZE")
    if launched is not None and launched > 0:
        return launched
    source = schedulers.scheduler()  # whose only task on a host may start a rank for each GPU
    return max((source and schedulers.tasks_on_this_host(source)) or 0, DEFAULT_COUNT)


def current() -> int:
    """Return this thread's current GPU."""
    return _thread.current


def select(device: Any) -> None:
    """Make a GPU this thread's current one. A negative number changes nothing, as in torch."""
    if not (isinstance(device, int) and device < 0):
        _thread.current = index_or_current(device)


def index_of(device: Any) -> Optional[int]:
    """Return the index of the GPU that a value names, or None if it names no GPU."""
    if isinstance(device, str):
        if not device.startswith("cuda"):
            return None
        device = torch.device(device)
    if isinstance(device, torch.device):
        if device.type != "cuda":
            return None
        return current() if device.index is None else _existing(device.index)
    if isinstance(device, (bool, torch.Tensor)) or not hasattr(type(device), "__index__"):
        return None
    return _existing(operator.index(device))


def index_or_current(device: Any = None) -> int:
    """Return the index of a GPU, named as the functions of ``torch.cuda`` accept it."""
    index = current() if device is None else index_of(getattr(device, "idx", device))
    if index is None:
        raise ValueError(f"Expected a cuda device, but got: {device}")
    return index


def is_cpu(device: Any) -> bool:
    """Return whether a value names the CPU."""
    if isinstance(device, torch.device):
        return device.type == "cpu"
    return isinstance(device, str) and device.partition(":")[0] == "cpu"


def _existing(index: int) -> int:
    if index < 0:
        raise RuntimeError("Device index must not be negative")
    if index and index >= count():
        raise _no_such_gpu(index)
    return index


def _no_such_gpu(index: int) -> Exception:
    from ..launch.wrong_launch import more_ranks_than_gpus

    cause = f"The script asks for GPU {index}, but --cpu pretends to have {count()}."
    needed, otherwise = index + 1, ""
    mistake = more_ranks_than_gpus(count()) if index == variables.number_in("LOCAL_RANK") else None
    if mistake is not None:
        cause += " " + mistake.advice.cause
        needed = max(needed, variables.number_in("LOCAL_WORLD_SIZE") or 0)
        otherwise = f" If not, {mistake.advice.fix[0].lower()}{mistake.advice.fix[1:]}"
    fix = f"If the real machine has more, add --cpu-devices {needed}.{otherwise}"
    finding = findings.Finding.here("cpu", "no-such-gpu", cause, fix, findings.RAISED)
    return findings.as_error(finding, lead="CUDA error: invalid device ordinal\n")
