"""DistributedDataParallel accepts ``device_ids``, and DataParallel really splits its batch."""

import importlib
import weakref
from typing import Any, Dict, List, Optional, Sequence

import torch
from torch import Tensor
from torch.nn.parallel import DistributedDataParallel, comm

from ..core.arguments import Args, Call, Kwargs, with_parameters
from ..core.ledger import Ledger
from ..torch_api import devices, nested, one_rank
from . import callers, gpus, placement, streams

# For each wrapper, the attributes that the script is shown in place of the real ones.
_shown: "weakref.WeakKeyDictionary[Any, Dict[str, Any]]" = weakref.WeakKeyDictionary()


def apply(ledger: Ledger) -> None:
    """Wrap DDP, and replace the copies between GPUs on which DataParallel is built."""
    ledger.wrap(DistributedDataParallel, "__init__", _wrap_model)
    ledger.wrap(DistributedDataParallel, "forward", _forward)
    one_rank.allow_sync_batch_norm_on_cpu(ledger, when=lambda: True)
    for name in ("device_ids", "output_device", "device", "device_type"):
        ledger.set(DistributedDataParallel, name, _attribute(name))

    devices.answer_data_parallel(ledger, gpus.count, gpus.current, streams.current_stream)
    for copy in (broadcast, broadcast_coalesced, reduce_add, reduce_add_coalesced, scatter, gather):
        for module in (comm, importlib.import_module("torch.cuda.comm")):
            ledger.set(module, copy.__name__, copy)


def _attribute(name: str) -> property:
    def read(ddp: Any) -> Any:
        if callers.sees_gpus(callers.DIRECT) and name in _shown.get(ddp, ()):
            return _shown[ddp][name]
        try:
            return vars(ddp)[name]
        except KeyError:
            raise AttributeError(name) from None

    def write(ddp: Any, value: Any) -> None:
        vars(ddp)[name] = value
        _shown.get(ddp, {}).pop(name, None)

    return property(read, write)


@with_parameters
def _wrap_model(
    wrap: Call,
    self: Any,
    module: Any,
    device_ids: Any = None,
    output_device: Any = None,
    *rest: Any,
    **options: Any,
) -> None:
    indices = [gpus.index_or_current(device) for device in device_ids or ()]
    several = device_ids if len(indices) > 1 else None  # which it refuses, with or without GPUs
    wrap(self, module, several, None, *rest, **options)
    place = placement.place_of(next(self.module.parameters()))
    shown = _shown[self] = {}
    if place >= 0:
        shown.update(device=placement.device_at(place), device_type="cuda")
    if indices:
        output = indices[0] if output_device is None else _place(output_device)
        shown.update(device_ids=indices, output_device=output)


def _forward(forward: Call, args: Args, kwargs: Kwargs) -> Any:
    """With ``device_ids``, DDP moves its inputs to that GPU."""
    for index in _shown.get(args[0], {}).get("device_ids", ()):
        args, kwargs = nested.map_tensors(
            lambda t, to=index: placement.moved(t, to), (args, kwargs)
        )
    return forward(*args, **kwargs)


def _place(device: Any) -> int:
    on_host = gpus.is_cpu(device) or (isinstance(device, int) and device < 0)
    return placement.HOST if on_host else gpus.index_or_current(device)


def _copy(tensor: Tensor, device: Any) -> Tensor:
    return placement.record(tensor.detach().clone(), _place(device))


def _as_real(tensor: Tensor) -> Tensor:
    """Return what torch's own copies make of a complex tensor."""
    return torch.view_as_real(tensor) if tensor.is_complex() else tensor


def broadcast(tensor: Tensor, devices: Sequence[Any]) -> Sequence[Tensor]:
    """Return the tensor on each device."""
    return tuple(placement.moved(tensor, _place(device)) for device in devices)


def broadcast_coalesced(
    tensors: Sequence[Tensor], devices: Sequence[Any], buffer_size: int = 0
) -> List[List[Tensor]]:
    """Return the tensors themselves for the first device, and copies for each other one."""
    tensors = [_as_real(tensor) for tensor in tensors]
    return [tensors, *([_copy(tensor, device) for tensor in tensors] for device in devices[1:])]


def reduce_add(inputs: Sequence[Tensor], destination: Any = None) -> Tensor:
    """Return the sum of the tensors."""
    return placement.record(sum(inputs[1:], inputs[0].clone()), _place(destination))


def reduce_add_coalesced(
    inputs: Sequence[Sequence[Tensor]], destination: Any = None, buffer_size: int = 0
) -> Sequence[Tensor]:
    """Return the sum over the devices of each tensor."""
    return tuple(reduce_add(copies, destination) for copies in zip(*inputs))


def scatter(
    tensor: Tensor,
    devices: Sequence[Any],
    chunk_sizes: Optional[Sequence[int]] = None,
    dim: int = 0,
    streams: Any = None,
) -> Sequence[Tensor]:
    """Return a part of the tensor on each device."""
    tensor = _as_real(tensor)
    if chunk_sizes is None:
        parts = tensor.chunk(len(devices), dim)
    else:
        parts = torch.split(tensor, list(chunk_sizes), dim)
    copies = tuple(_copy(part, device) for part, device in zip(parts, devices))
    placement.use(_place(devices[0]))
    return copies


def gather(tensors: Sequence[Tensor], dim: int = 0, destination: Any = None) -> Tensor:
    """Return the tensors joined on one device."""
    return placement.record(
        torch.cat([_as_real(part) for part in tensors], dim), _place(destination)
    )
