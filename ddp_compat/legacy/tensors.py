"""These redo operations on tensors as torch once did them. See ``Behaviour`` for the protocol."""

import math
import numbers
import sys
import weakref
from functools import partial
from typing import Any, Optional

import torch

from ..core.arguments import Args, Call, Kwargs
from ..core.callsite import Line, user_line
from ..core.findings import WARNED, Finding, deliver
from ..core.guards import caller
from ..torch_api import scripting, views


def _is(value: Any, dtype: torch.dtype) -> bool:
    return isinstance(value, torch.Tensor) and value.dtype is dtype


def _replacing(original: Call, args: Args, kwargs: Kwargs, at: int, name: str, value: Any) -> Call:
    if len(args) > at:
        return partial(original, *args[:at], value, *args[at + 1 :], **kwargs)
    return partial(original, *args, **dict(kwargs, **{name: value}))


def with_bool_mask(original: Call, args: Args, kwargs: Kwargs, at: int = 1) -> Optional[Call]:
    """Convert a uint8 mask."""
    mask: Any = args[at] if len(args) > at else kwargs.get("mask")
    if not _is(mask, torch.uint8):
        return None
    return _replacing(original, args, kwargs, at, "mask", mask.bool())


with_bool_attention_mask = partial(with_bool_mask, at=0)


def with_bool_index(original: Call, args: Args, kwargs: Kwargs) -> Optional[Call]:
    """Convert the uint8 masks in an index."""

    def converted(index: Any) -> Any:
        if isinstance(index, (tuple, list)):
            return type(index)(map(converted, index))
        return index.bool() if _is(index, torch.uint8) else index

    index = args[1] if len(args) > 1 else kwargs["indices"]
    return _replacing(original, args, kwargs, 1, "indices", converted(index))


def subtract_mask(original: Call, args: Args, kwargs: Kwargs) -> Optional[Call]:
    """Subtract a mask where uint8 would not have wrapped round. A mask's complement is a mask."""
    if len(args) != 2:
        return None
    left, mask = reversed(args) if original.__name__ == "__rsub__" else args
    if not _is(mask, torch.bool):
        return None
    if isinstance(left, numbers.Real) and left == 1:
        return lambda: ~mask
    if _is(left, torch.uint8) or (isinstance(left, int) and 1 < left < 256):
        return lambda: left - mask.byte()
    return None


def subtract_subset(original: Call, args: Args, kwargs: Kwargs) -> Optional[Call]:
    """Subtract one mask from another that contains it."""
    left, right = args
    return None if (right & ~left).any() else lambda: left & ~right


def with_byte_input(original: Call, args: Args, kwargs: Kwargs) -> Call:
    """Convert a mask that is to be ranked."""
    mask = args[0] if args else kwargs["input"]
    return _replacing(original, args, kwargs, 0, "input", mask.byte())


def with_integer_bounds(original: Call, args: Args, kwargs: Kwargs) -> Optional[Call]:
    """Cut the fractions off the bounds of an integer tensor."""
    if not args or args[0].is_floating_point():
        return None
    bounds = [bound for bound in (*args[1:], *kwargs.values()) if bound is not None]
    if any(getattr(bound, "ndim", 0) for bound in bounds):  # they could only be scalars
        return None
    values = [bound.item() if hasattr(bound, "item") else bound for bound in bounds]
    if not any(isinstance(value, float) for value in values) or not all(map(math.isfinite, values)):
        return None
    cut = [None if bound is None else int(bound) for bound in args[1:]]
    keywords = {name: None if bound is None else int(bound) for name, bound in kwargs.items()}
    return partial(original, args[0], *cut, **keywords)


def view_of_contiguous(original: Call, args: Args, kwargs: Kwargs) -> Optional[Call]:
    """Make the tensor contiguous, in place if that cannot be noticed, so that writes reach it."""
    tensor = args[0]
    of_contiguous = views.base(tensor) is not None and views.base(tensor).is_contiguous()
    if of_contiguous and views.base_is_named(tensor):
        return None  # the script itself has transposed or sliced it, which never worked

    def view() -> Any:
        is_parameter = tensor.is_leaf and tensor.requires_grad
        if views.owns_its_memory_alone(tensor) and not is_parameter and not scripting.is_tracing():
            tensor.data = tensor.data.contiguous()
            return original(*args, **kwargs)
        copy = original(tensor.contiguous(), *args[1:], **kwargs)
        if not getattr(copy, "is_inference", bool)():  # those count no writes
            weakref.finalize(copy, _warn_if_written, copy.detach(), user_line())
        return copy

    return view


def _warn_if_written(copy: Any, line: Line) -> None:
    if views.version(copy):
        cause = (
            "This .view() had to copy a tensor that is not contiguous, and the script then wrote to"
            " the copy. The tensor itself did not change."
        )
        fix = "If it should, call .contiguous() where the tensor is made."
        deliver(Finding.here("legacy-torch", "view-was-copied", cause, fix, WARNED, at=line))


def write_without_grad(original: Call, args: Args, kwargs: Kwargs) -> Optional[Call]:
    """Write constants to a part of a parameter. A value with a gradient could mean anything."""
    target = args[0] if views.base(args[0]) is None else views.base(args[0])
    for value in (*args[1:], *kwargs.values()):
        # In x[i] += 1, Python assigns the changed part to itself.
        if getattr(value, "requires_grad", False) and views.base(value) is not target:
            return None
    return partial(torch.no_grad()(original), *args, **kwargs)


def write_to_chunk(original: Call, args: Args, kwargs: Kwargs) -> Optional[Call]:
    """Allow the write, and the later use of the other chunks that the caller holds."""
    if not views.can_turn_into_slice():
        return None
    held = list(caller(sys._getframe(1), "torch.overrides", "torch._tensor").f_locals.values())
    held += [each for value in held if type(value) in (tuple, list) for each in value]
    whole = views.base(args[0])

    def write() -> Any:
        for value in (args[0], *held):
            if isinstance(value, torch.Tensor) and views.base(value) is whole:
                views.turn_into_slice(value)
        return original(*args, **kwargs)

    return write


def with_100_steps(original: Call, args: Args, kwargs: Kwargs) -> Optional[Call]:
    """Supply the old default."""
    return None if "steps" in kwargs else partial(original, *args, steps=100, **kwargs)
