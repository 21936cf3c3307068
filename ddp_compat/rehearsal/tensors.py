"""A tensor's methods move it to and from pretended GPUs, and say where it is."""

from typing import Any, Dict

import torch
from torch import Tensor, nn

from ..core.arguments import Args, Call, Kwargs, with_parameters
from ..core.ledger import Ledger
from ..torch_api import devices
from . import callers, gpus, placement
from .callers import DIRECT, THROUGH_WRAPPER, sees_gpus
from .placement import HOST, PINNED

_real_device = Tensor.device.__get__
_real_to = Ledger.original(Tensor, "to")


def apply(ledger: Ledger) -> None:
    """Wrap the methods and properties of a tensor that concern its device."""
    methods: Dict[str, Call] = {
        "to": _to,
        "cuda": _cuda,
        "cpu": _cpu,
        "type_as": _type_as,
        "get_device": _get_device,
        "pin_memory": _pin_memory,
        "is_pinned": _is_pinned,
        "record_stream": lambda original, self, s: None,
    }
    wrapped = {
        name: ledger.wrap(Tensor, name, with_parameters(each)) for name, each in methods.items()
    }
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


def _get_device(get_device: Call, self: Tensor) -> Any:
    return gpu_of(self) if sees_gpus(THROUGH_WRAPPER) and gpu_of(self) >= 0 else get_device(self)


def _to(to: Call, self: Tensor, device: Any, *rest: Any, **options: Any) -> Any:
    """``device`` may also be a dtype, or a tensor that has both."""
    if isinstance(device, Tensor):
        return _beside(device, self, to(self, device, *rest, **options))
    place = None if isinstance(device, torch.dtype) else placement.place_named(device)
    if place is None:
        return to(self, device, *rest, **options)
    if place == HOST and not callers.script_chose_device():
        # torch is following another tensor, which may be meant to be on a GPU.
        if placement.recorded(self) == HOST:
            placement.record(self, None)
        return to(self, device, *rest, **options)
    return placement.moved(self, place, to(self, gpus.CPU, *rest, **options))


def _type_as(type_as: Call, self: Tensor, other: Tensor) -> Any:
    return _beside(other, self, type_as(self, other))


def _beside(other: Tensor, source: Tensor, converted: Tensor) -> Tensor:
    place = placement.recorded(other)
    if place is None and placement.recorded(source) is None:
        return converted
    return placement.moved(source, max(placement.place_of(other), HOST), converted)


def _cuda(
    _: Call, self: Tensor, device: Any = None, non_blocking: bool = False, **options: Any
) -> Any:
    index = gpus.current() if device is None else gpus.index_of(device)
    if index is None:
        raise RuntimeError("Invalid device, must be cuda device")
    return placement.moved(self, index, _real_to(self, gpus.CPU, **options))


def _cpu(cpu: Call, self: Tensor, **options: Any) -> Any:
    converted = cpu(self, **options)
    return placement.moved(self, HOST, converted) if callers.script_chose_device() else converted


def _pin_memory(_: Call, self: Tensor, device: Any = None) -> Any:
    return placement.moved(self, PINNED)


def _is_pinned(_: Call, self: Tensor, device: Any = None) -> Any:
    return sees_gpus(THROUGH_WRAPPER) and placement.recorded(self) == PINNED


@with_parameters
def _module_to(to: Call, self: nn.Module, device: Any, *rest: Any, **options: Any) -> Any:
    """A build without CUDA cannot parse a bare index, and a tensor would stand for the CPU."""
    if isinstance(device, Tensor) and gpu_of(device) >= 0:
        return to(self, placement.device_at(gpu_of(device)), device.dtype, *rest, **options)
    return to(self, _spelled_out(device), *rest, **options)


def _spelled_out(device: Any) -> Any:
    index = gpus.index_of(device)
    return device if index is None else placement.device_at(index)


def _call_script(call: Call, args: Args, kwargs: Kwargs) -> Any:
    """TorchScript runs in C++, which must be given the real device."""
    return call(*map(_real, args), **{name: _real(value) for name, value in kwargs.items()})


def _real(value: Any) -> Any:
    return gpus.CPU if isinstance(value, torch.device) and value.type == "cuda" else value
