"""Compute in float32, and round the result, where CUDA has a float16 kernel and the CPU has none.

Recent releases lack only a few. Older ones lack most, so there a dispatch mode catches each
refusal. It is slow, so a thread enters it only once it makes a float16 tensor.
"""

from typing import Any

import torch
from torch import Tensor

from ..core import versions
from ..core.arguments import Args, Call, Kwargs
from ..core.ledger import Ledger
from ..torch_api import devices, kernels, nested


def apply(ledger: Ledger) -> None:
    """Cover the kernels that this torch lacks, and torchvision's."""
    if versions.torch_at_least(versions.FLOAT16_ON_CPU):
        aten = kernels.Kernels(ledger)
        for name in kernels.WITHOUT_HALF:
            aten.intercept(name, _run_wide)
        ledger.after_import("torchvision", _cover_torchvision)
    else:
        _watch_for_half(ledger)


def _cover_torchvision(_: Any, ledger: Ledger) -> None:
    kernels.Kernels(ledger, "torchvision").intercept("nms", _run_wide)


def _watch_for_half(ledger: Ledger) -> None:
    mode = kernels.DispatchMode(ledger, _run_or_widen)

    def cast(convert: Call, args: Args, kwargs: Kwargs) -> Any:
        result = convert(*args, **kwargs)
        if getattr(result, "dtype", None) is torch.float16:
            mode.enter()
        return result

    for name in ("half", "to", "type"):
        ledger.wrap(Tensor, name, cast)
    for name in ("empty", "full", "ones", "rand", "randn", "tensor", "zeros"):
        devices.wrap_operator(ledger, torch, name, cast)


def _run_or_widen(operator: Call, *args: Any, **kwargs: Any) -> Any:
    try:
        return operator(*args, **kwargs)
    except RuntimeError as error:
        if "implemented for 'Half'" not in str(error) and "mixed dtype" not in str(error):
            raise
    return _run_wide(operator, *args, **kwargs)


def _wide_type(value: Any) -> Any:
    return torch.float32 if value is torch.float16 else value


def _run_wide(operator: Call, *args: Any, **kwargs: Any) -> Any:
    narrow = {}  # by the id of the wide copy

    def widen(tensor: Tensor) -> Tensor:
        if tensor.dtype is not torch.float16:
            return tensor
        wide = kernels.cast(tensor, torch.float32)
        narrow[id(wide)] = tensor
        return wide

    def restore(tensor: Tensor) -> Tensor:
        if id(tensor) in narrow:
            return narrow[id(tensor)]
        return kernels.cast(tensor, torch.float16) if tensor.dtype is torch.float32 else tensor

    args, kwargs = nested.map_tensors(widen, (args, kwargs))
    if not narrow and kwargs.get("dtype") is not torch.float16:
        return operator(*args, **kwargs)
    result = operator(*map(_wide_type, args), **{k: _wide_type(v) for k, v in kwargs.items()})
    for tensor in kernels.written_by(operator, args, kwargs):
        if id(tensor) in narrow:
            narrow[id(tensor)].resize_as_(restore(tensor.detach())).copy_(tensor)
    if kernels.keeps_float32_statistics(operator):
        return (restore(result[0]), *result[1:])
    return nested.map_tensors(restore, result)
