"""Compute in float32, and round the result, where the CPU's half precision is slow or missing.

The casts are part of the graph, so gradients are rounded too, and overflow where a GPU's would.
"""

import functools
from typing import Any, Optional

import torch
from torch import Tensor
from torch.nn import functional

from ..core.arguments import Args, Call, Kwargs
from ..core.ledger import Ledger
from ..torch_api import devices, kernels, nested
from . import autocast

# Autocast runs these in half precision.
_METHODS = "addbmm addmm baddbmm bmm matmul mm".split()
_FUNCTIONS = """
    conv1d conv2d conv3d conv_tbc conv_transpose1d conv_transpose2d conv_transpose3d einsum
""".split()
_RNNS = "gru gru_cell lstm lstm_cell rnn_relu rnn_relu_cell rnn_tanh rnn_tanh_cell".split()

_is_fast = functools.lru_cache()(kernels.has_fast_products)


def apply(ledger: Ledger) -> None:
    """Wrap the matrix products, the convolutions and the recurrent layers."""
    for name in (*_METHODS, *_FUNCTIONS):
        devices.wrap_operator(ledger, torch, name, _product, also_in=[functional])
    for name in ("linear", "scaled_dot_product_attention"):
        devices.wrap_operator(ledger, functional, name, _product)
    for name in (*_METHODS, "__matmul__"):
        ledger.wrap(Tensor, name, _product)
    for name in _RNNS:
        devices.wrap_operator(ledger, devices.RNN_FUNCTIONS, name, _recurrence)


def _recurrence(compute: Call, args: Args, kwargs: Kwargs) -> Any:
    """Even a CPU that has fast float16 products cannot train an LSTM under float16 autocast."""
    return _product(compute, args, kwargs, may_be_fast=False)


def _product(compute: Call, args: Args, kwargs: Kwargs, may_be_fast: bool = True) -> Any:
    if autocast.is_on():
        dtype = autocast.half_type()
    else:
        dtype = _first_dtype(args)
        if dtype not in autocast.HALF_TYPES:
            return compute(*args, **kwargs)
    if (may_be_fast and _is_fast(dtype)) or "out" in kwargs:
        return compute(*args, **kwargs)
    return _in_float32(compute, args, kwargs, dtype)


def _first_dtype(args: Args) -> Optional[torch.dtype]:
    for value in args:
        if isinstance(value, Tensor):
            return value.dtype
    return None


def _in_float32(compute: Call, args: Args, kwargs: Kwargs, dtype: torch.dtype) -> Any:
    casting, left_alone = autocast.is_on(), []

    def widen(tensor: Tensor) -> Tensor:
        if tensor.dtype is dtype or (casting and autocast.is_eligible(tensor)):
            return tensor.to(dtype).float()
        if tensor.is_floating_point() or tensor.is_complex():
            left_alone.append(tensor)
        return tensor

    wide_args, wide_kwargs = nested.map_tensors(widen, (args, kwargs))
    if left_alone:  # so that a mix of types fails as it does on a GPU
        return compute(*args, **kwargs)
    with autocast.suspended():
        result = compute(*wide_args, **wide_kwargs)
    return nested.map_tensors(lambda t: t.to(dtype) if t.dtype is torch.float32 else t, result)
