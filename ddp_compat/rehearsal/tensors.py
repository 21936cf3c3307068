"""A tensor's methods move it to and from pretended GPUs, and say where it is."""

from typing import Any

import torch
from torch import Tensor, nn

from ..core.arguments import Args, Call, Kwargs
from ..core.ledger import Ledger
from ..torch_api import devices
from . import callers, gpus, placement
from .callers import DIRECT, THROUGH_WRAPPER, sees_gpus
from .placement import HOST, PINNED

_real_device = Tensor.device.__get__
_real_to = Ledger.original(Tensor, "to")


def apply(ledger: Ledger) -> None:
    """Wrap the methods and properties of a tensor that concern its device."""
    methods = {
        "to": _to,
        "cuda": _cuda,
        "cpu": _cpu,
        "type_as": _type_as,
        "get_device": _get_device,
        "pin_memory": _pin_memory,
        "is_pinned": _is_pinned,
        "record_stream": lambda original, args, kwargs: None,
    }
    wrapped = {name: ledger.wrap(Tensor, name, around) for name, around in methods.items()}
    devices.allow_on_lazy_parameters(ledger, *(wrapped[name] for name in ("to", "cuda", "cpu")))
    ledger.set(Tensor, "device", property(_device))
    for name, on_gpu in (("is_cuda", True), ("is_cpu", False)):
        ledger.set(Tensor, name, _flag(getattr(Tensor, name).__get__, on_gpu))
    ledger.wrap(nn.Module, "to", _module_to)
    devices.wrap_script_calls(ledger, _call_script)


def gpu_of(tensor: Tensor) -> int:
    """Return the index of the pretended GPU that holds the tensor, or else a negative number."""
    return placement.place_of(tensor) if _real_device(tensor) == gpus.CPU else HOST


def _device(tensor: Tensor) -> Any:
    real = _real_device(tensor)
    if sees_gpus(DIRECT) and real == gpus.CPU:
        return placement.device_at(placement.place_of(tensor))
    return real


def _flag(real: Call, on_gpu: bool) -> property:
    def read(tensor: Tensor) -> Any:
        return on_gpu if sees_gpus(DIRECT) and gpu_of(tensor) >= 0 else real(tensor)

    return property(read)


def _get_device(get_device: Call, args: Args, kwargs: Kwargs) -> Any:
    if sees_gpus(THROUGH_WRAPPER) and gpu_of(args[0]) >= 0:
        return gpu_of(args[0])
    return get_device(*args, **kwargs)


def _to(to: Call, args: Args, kwargs: Kwargs) -> Any:
    target = args[1] if len(args) > 1 else None
    by_keyword = kwargs.get("device") is not None
    if by_keyword:
        target = kwargs["device"]
    elif isinstance(target, Tensor):
        return _beside(target, args[0], to(*args, **kwargs))
    place = None if isinstance(target, torch.dtype) else placement.place_named(target)
    if place is None:
        return to(*args, **kwargs)
    if place == HOST and not callers.speaks_for_script():
        # torch is following another tensor, which may be meant to be on a GPU.
        if placement.recorded(args[0]) == HOST:
            placement.record(args[0], None)
        return to(*args, **kwargs)
    if by_keyword:
        converted = to(*args, **dict(kwargs, device=gpus.CPU))
    else:
        converted = to(args[0], gpus.CPU, *args[2:], **kwargs)
    return placement.moved(args[0], place, converted)


def _type_as(type_as: Call, args: Args, kwargs: Kwargs) -> Any:
    converted = type_as(*args, **kwargs)
    return _beside(args[1] if len(args) > 1 else kwargs["other"], args[0], converted)


def _beside(other: Tensor, source: Tensor, converted: Tensor) -> Tensor:
    place = placement.recorded(other)
    if place is None and placement.recorded(source) is None:
        return converted
    return placement.moved(source, max(placement.place_of(other), HOST), converted)


def _cuda(_: Call, args: Args, kwargs: Kwargs) -> Any:
    options = dict(zip(("device", "non_blocking"), args[1:]), **kwargs)
    device = options.pop("device", None)
    index = gpus.current() if device is None else gpus.index_of(device)
    if index is None:
        raise RuntimeError("Invalid device, must be cuda device")
    return placement.moved(args[0], index, _real_to(args[0], gpus.CPU, **options))


def _cpu(cpu: Call, args: Args, kwargs: Kwargs) -> Any:
    converted = cpu(*args, **kwargs)
    return placement.moved(args[0], HOST, converted) if callers.speaks_for_script() else converted


def _pin_memory(_: Call, args: Args, kwargs: Kwargs) -> Any:
    return placement.moved(args[0], PINNED)


def _is_pinned(_: Call, args: Args, kwargs: Kwargs) -> Any:
    return sees_gpus(THROUGH_WRAPPER) and placement.recorded(args[0]) == PINNED


def _module_to(to: Call, args: Args, kwargs: Kwargs) -> Any:
    """A build without CUDA cannot parse a bare index, and a tensor would stand for the CPU."""
    if len(args) > 1 and isinstance(args[1], Tensor) and gpu_of(args[1]) >= 0:
        return to(args[0], placement.device_at(gpu_of(args[1])), args[1].dtype, *args[2:], **kwargs)
    args = (args[0], *map(_spelled_out, args[1:2]), *args[2:])
    if "device" in kwargs:
        kwargs = dict(kwargs, device=_spelled_out(kwargs["device"]))
    return to(*args, **kwargs)


def _spelled_out(device: Any) -> Any:
    index = gpus.index_of(device)
    return device if index is None else placement.device_at(index)


def _call_script(call: Call, args: Args, kwargs: Kwargs) -> Any:
    """TorchScript runs in C++, which must be given the real device."""
    return call(*map(_real, args), **{name: _real(value) for name, value in kwargs.items()})


def _real(value: Any) -> Any:
    return gpus.CPU if isinstance(value, torch.device) and value.type == "cuda" else value
