"""Rules for uint8 masks, and for comparisons, which gave uint8 up to torch 1.1."""

import numbers
from functools import partial
from typing import Any

import torch

from ..core.arguments import Call
from ..torch_api import removed
from .rules import OldCall, methods, methods_and_functions, refused

# The CPU's kernels and CUDA's word it differently.
_NOT_BOOL = (
    r"only supports boolean masks, but got (mask with )?dtype (unsigned char|Byte)"
    r"|masked_select: expected BoolTensor"
)
_USE_BOOL = "Use mask.bool()."
_SUBTRACTION = "Subtraction, the `-` operator, with "


def _is_byte(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and value.dtype is torch.uint8


def _is_bool(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and value.dtype is torch.bool


def _as_bool(mask: Any) -> Any:
    """Convert a uint8 mask without reading it on the host.

    ``~`` once swapped a mask's 0 and 1, and now gives 255 and 254. No other mask holds only those.
    """
    return mask != (mask > 253).all() * 254


@refused(
    methods_and_functions("masked_fill masked_scatter masked_select")
    + methods("masked_fill_ masked_scatter_"),
    _USE_BOOL,
    _NOT_BOOL,
    hot=True,
)
def masked(original: Call, input: Any, mask: Any, *values: Any, **options: Any) -> OldCall:
    """Today's torch does not take uint8 masks."""
    return partial(original, input, _as_bool(mask), *values, **options) if _is_byte(mask) else None


@refused(
    methods_and_functions("index_put index_put_") + methods("__setitem__"), _USE_BOOL, _NOT_BOOL
)
def index_put(original: Call, input: Any, indices: Any, *values: Any, **options: Any) -> OldCall:
    """Today's torch does not take uint8 masks."""
    parts = indices if isinstance(indices, (tuple, list)) else [indices]
    if not any(map(_is_byte, parts)):
        return None
    converted = tuple(_as_bool(part) if _is_byte(part) else part for part in parts)
    return partial(original, input, converted, *values, **options)


@refused(
    removed.ATTENTION_MASK_CHECK,
    _USE_BOOL,
    r"only bool and floating types of \w+ are supported",
    hot=True,
)
def attention(original: Call, mask: Any, *rest: Any, **options: Any) -> OldCall:
    """Attention in this torch does not take uint8 masks."""
    return partial(original, _as_bool(mask), *rest, **options) if _is_byte(mask) else None


@refused(
    methods("__rsub__"),
    "Write ~mask for 1 - mask.",
    _SUBTRACTION + "a bool tensor",
    near="__rsub__",
    hot=True,
)
def number_minus_mask(original: Call, mask: Any, number: Any) -> OldCall:
    """Up to torch 1.1 a comparison gave uint8, which could be subtracted from a number."""
    if _is_bool(mask) and isinstance(number, numbers.Real) and number == 1:
        return lambda: ~mask
    if _is_bool(mask) and isinstance(number, int) and 1 < number < 256:  # uint8 would not wrap
        return lambda: number - mask.byte()
    return None


@refused(methods("__sub__"), "Write a & ~b for a - b.", _SUBTRACTION + "two bool tensors")
def tensor_minus_mask(original: Call, input: Any, mask: Any) -> OldCall:
    """Up to torch 1.1 a comparison gave uint8, so one mask could be subtracted from another."""
    if _is_byte(input) and _is_bool(mask):
        return lambda: input - mask.byte()
    contained = _is_bool(input) and _is_bool(mask) and not (mask & ~input).any()
    return (lambda: input & ~mask) if contained else None


@refused(
    methods_and_functions("argmax argmin topk"),
    "Use mask.byte().",
    r"(argmax|argmin|topk)(\(\):)? does not support bool"
    r"|(argmax|argmin|topk)_\w+. not implemented for 'Bool'",
)
def rank(original: Call, input: Any, *rest: Any, **options: Any) -> OldCall:
    """Up to torch 1.1 a comparison gave uint8, which could be ranked."""
    return partial(original, input.byte(), *rest, **options) if _is_bool(input) else None


@refused(
    methods("__iand__ __ior__ __imul__"),
    _USE_BOOL,
    r"result type Byte can't be cast to the desired output type Bool",
    near="[&|*]=",
)
def combine_in_place(original: Call, mask: Any, other: Any) -> OldCall:
    """Up to torch 1.1 a comparison gave uint8, which could take in another uint8 mask in place."""
    holds_flags = _is_bool(mask) and _is_byte(other) and ((other < 2).all() or (other > 253).all())
    return partial(original, mask, _as_bool(other)) if holds_flags else None
