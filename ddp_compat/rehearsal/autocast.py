"""CUDA's autocast drives the CPU's, which is given the rules that only CUDA's has.

CUDA's own switches work without a GPU, so every question about them gets torch's answer.
"""

import contextlib
import functools
import os
from typing import Any, Iterator, Optional

import torch
from torch import Tensor

from ..core import versions
from ..core.arguments import Args, Call, with_parameters
from ..core.ledger import Ledger
from ..torch_api import devices, kernels, nested

_TO_FLOAT32 = """
    acos asin cosh cosine_similarity cumprod cumsum dist erfinv exp expm1 frobenius_norm
    group_norm layer_norm linalg_matrix_norm linalg_vector_norm log log10 log1p log2 log_softmax
    logsumexp native_layer_norm norm nuclear_norm pdist pow reciprocal renorm rms_norm rsqrt sinh
    softmax softplus sum tan upsample_bicubic2d upsample_bilinear2d upsample_linear1d
    upsample_nearest1d upsample_nearest2d upsample_nearest3d upsample_trilinear3d
""".split()
_TO_WIDEST = "addcdiv addcmul atan2 bilinear cross dot index_put scatter_add tensordot vdot".split()
_TO_HALF = "addmv addr chain_matmul convolution einsum linalg_multi_dot mv".split()

HALF_TYPES = (torch.float16, torch.bfloat16)

if hasattr(torch, "get_autocast_dtype"):
    is_on: Call = functools.partial(torch.is_autocast_enabled, "cpu")
    _switch: Call = functools.partial(torch.set_autocast_enabled, "cpu")
    half_type: Call = functools.partial(torch.get_autocast_dtype, "cpu")
    _set_half_type: Call = functools.partial(torch.set_autocast_dtype, "cpu")
    _cuda_half_type: Call = functools.partial(torch.get_autocast_dtype, "cuda")
else:
    is_on, _switch = torch.is_autocast_cpu_enabled, torch.set_autocast_cpu_enabled
    half_type, _set_half_type = torch.get_autocast_cpu_dtype, torch.set_autocast_cpu_dtype
    _cuda_half_type = torch.get_autocast_gpu_dtype

_HAS_FLOAT16 = versions.torch_at_least(versions.FLOAT16_ON_CPU)


def apply(ledger: Ledger) -> None:
    """Follow each change of CUDA's switches, and register the missing rules."""
    for name in ("set_autocast_enabled", "set_autocast_dtype", "set_autocast_gpu_dtype"):
        devices.wrap_operator(ledger, torch, name, _follow_cuda)
    rules = kernels.Kernels(ledger)
    rules.supply_autocast(_TO_FLOAT32, functools.partial(_run_in, lambda args: torch.float32))
    rules.supply_autocast(_TO_WIDEST, functools.partial(_run_in, _widest))
    rules.supply_autocast(_TO_HALF, functools.partial(_run_in, lambda args: half_type()))
    if hasattr(os, "register_at_fork"):  # a data loader's worker computes on the host
        os.register_at_fork(after_in_child=lambda: ledger.open and _switch(False))


@with_parameters
def _follow_cuda(change: Call, device_or_value: Any, *value: Any) -> Any:
    change(device_or_value, *value)
    if not isinstance(device_or_value, str) or device_or_value == "cuda":
        enabled = torch.is_autocast_enabled()
        _switch(enabled)
        _set_half_type(_cuda_half_type() if enabled and _HAS_FLOAT16 else torch.bfloat16)


@contextlib.contextmanager
def suspended() -> Iterator[None]:
    """Switch the CPU's autocast off inside a block."""
    before = is_on()
    _switch(False)
    try:
        yield
    finally:
        _switch(before)


def is_eligible(tensor: Tensor) -> bool:
    """Return whether autocast would cast the tensor."""
    return tensor.dtype in HALF_TYPES or tensor.dtype is torch.float32


def _widest(args: Args) -> Optional[torch.dtype]:
    mixed = any(getattr(value, "dtype", None) is torch.float32 for value in args)
    return torch.float32 if mixed else None


def _run_in(choose: Call, operator: Call, *args: Any, **kwargs: Any) -> Any:
    dtype = choose(args)
    if dtype is not None:
        args = nested.map_tensors(lambda t: t.to(dtype) if is_eligible(t) else t, args)
    with suspended():
        return operator(*args, **kwargs)
