"""This is the code of the rows for autograd, layers, losses, optimizers and loaders.

The functions that take ``original`` follow the protocol of ``Behaviour``.
"""

import inspect
import numbers
from functools import partial
from typing import Any, Optional

import torch

from ..core.arguments import Args, Call, Kwargs, by_name
from ..torch_api import removed

STRING_CLASSES = (str, bytes)


def unchanged(decorated: Any) -> Any:
    """Stand in for a decorator that is no longer needed."""
    return decorated


def nothing(*_: Any, **__: Any) -> None:
    """Stand in for a method that is no longer needed."""


def next_batch(iterator: Any) -> Any:
    """Return the next batch of a loader."""
    return next(iterator)


def zero_gradients(x: Any) -> None:
    """Zero the gradient of a tensor, or of each in nested containers."""
    if not isinstance(x, torch.Tensor):
        for each in x if hasattr(x, "__iter__") and not isinstance(x, str) else ():
            zero_gradients(each)
    elif x.grad is not None:
        x.grad = x.grad.detach().zero_()


def print_lr(_: Any, is_verbose: bool, group: Any, lr: float, epoch: Any = None) -> None:
    """Print a scheduler's new rate."""
    if is_verbose:
        print(f"{'' if epoch is None else f'Epoch {epoch}: '}group {group} has the rate {lr:.4e}")


def check_input(cell: Any, input: Any) -> None:
    """Raise unless the input fits a recurrent cell."""
    if input.size(1) != cell.input_size:
        raise RuntimeError(f"The cell takes {cell.input_size} features, not {input.size(1)}")


def check_hidden(cell: Any, input: Any, hx: Any, hidden_label: str = "") -> None:
    """Raise unless the state fits a recurrent cell and its input."""
    expected, found = (input.size(0), cell.hidden_size), tuple(hx.shape[:2])
    if found != expected:
        raise RuntimeError(f"The state hidden{hidden_label} must be {expected}, not {found}")


class _OldSelf:
    """In an old Function, ``self`` was both the instance and the context."""

    _OF_THE_CONTEXT = ("save_for_backward", "saved_", "needs_input_grad", "mark_")

    def __init__(self, instance: Any, context: Any) -> None:
        vars(self).update(_instance=instance, _context=context)

    def __getattr__(self, name: str) -> Any:
        if name.startswith(self._OF_THE_CONTEXT):
            return getattr(self._context, name)
        value = getattr(self._instance, name)
        is_method = inspect.ismethod(value) and value.__self__ is self._instance
        return partial(value.__func__, self) if is_method else value

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self._instance, name, value)


def call_instance(original: Call, args: Args, kwargs: Kwargs) -> Optional[Call]:
    """Run an instance's ``forward`` and ``backward`` inside a Function of today."""
    instance = args[0]
    if kwargs or not inspect.ismethod(instance.forward):
        return None

    def forward(context: Any, *inputs: Any) -> Any:
        return _OldSelf(instance, context).forward(*inputs)

    def backward(context: Any, *gradients: Any) -> Any:
        return _OldSelf(instance, context).backward(*gradients)

    methods = {"forward": staticmethod(forward), "backward": staticmethod(backward)}
    function: Any = type(type(instance).__name__, (torch.autograd.Function,), methods)
    return partial(function.apply, *args[1:])


def with_scalar_gradients(original: Call, args: Args, kwargs: Kwargs) -> Call:
    """Reshape each gradient of one element that belongs to a scalar."""
    gradients = tuple(
        given.reshape(()) if given is not None and given.numel() == 1 and not out.dim() else given
        for out, given in zip(args[0], args[1])
    )
    return partial(original, args[0], gradients, *args[2:], **kwargs)


def with_dtype_last(original: Call, args: Args, kwargs: Kwargs) -> Optional[Call]:
    """Pass the dtype of the last argument."""
    if len(args) != 4 or not isinstance(args[3], torch.Tensor):
        return None
    return partial(original, *args[:3], args[3].dtype)


def with_reshaped_target(original: Call, args: Args, kwargs: Kwargs) -> Optional[Call]:
    """Pair the elements of the input and the target in their order."""
    given = by_name(original, args, kwargs) or {}
    input, target, weight = given["input"], given["target"], given.get("weight")
    if input.numel() != target.numel():
        return None
    given["target"] = target.reshape(input.shape)
    if weight is not None:
        given["weight"] = weight.expand(target.shape).reshape(input.shape)
    return partial(torch.nn.functional.binary_cross_entropy, **given)


def with_float_target(original: Call, args: Args, kwargs: Kwargs) -> Call:
    """Give the target the input's dtype."""
    given = by_name(original, args, kwargs) or {}
    given["target"] = given["target"].to(given["input"].dtype)
    return partial(torch.nn.functional.binary_cross_entropy, **given)


def with_any_target(original: Call, args: Args, kwargs: Kwargs) -> Optional[Call]:
    """Extend the loss, which is linear in the target, from the targets 0 and 1."""
    given = by_name(original, args, kwargs) or {}
    input, target, weight = given.pop("input"), given.pop("target"), given.pop("weight", None)
    if not torch.isfinite(target).all():
        return None

    def loss() -> Any:
        scale = 1 if weight is None else weight
        ones = original(input, torch.ones_like(target), target.detach() * scale, **given)
        return ones + original(
            input, torch.zeros_like(target), (1 - target.detach()) * scale, **given
        )

    return loss


def with_broadcast_inputs(original: Call, args: Args, kwargs: Kwargs) -> Call:
    """Broadcast the two inputs and the target."""
    given, names = by_name(original, args, kwargs) or {}, ("input1", "input2", "target")
    given.update(zip(names, torch.broadcast_tensors(*(given[name] for name in names))))
    return partial(original, **given)


def _changing(original: Call, args: Args, kwargs: Kwargs, **changes: Call) -> Call:
    bound = inspect.signature(original).bind(*args, **kwargs)
    for name in changes.keys() & bound.arguments.keys():
        bound.arguments[name] = changes[name](bound.arguments[name])
    return partial(original, *bound.args, **bound.kwargs)


def _floats(betas: Any) -> Any:
    return tuple(float(beta) if isinstance(beta, numbers.Real) else beta for beta in betas)


def _integer(size: Any) -> Any:
    return int(size) if isinstance(size, numbers.Integral) else size


with_float_betas = partial(_changing, betas=_floats)
with_plain_sizes = partial(_changing, input_size=_integer, hidden_size=_integer)
with_device = partial(_changing, device=lambda n: torch.device("cpu" if n == -1 else f"cuda:{n}"))
with_bool_mode = partial(_changing, mode=bool)
without_prefetch_factor = partial(_changing, prefetch_factor=lambda n: None if n == 2 else n)


def with_use_device(original: Call, args: Args, kwargs: Kwargs) -> Call:
    """Pass the profiler its new keyword."""
    keywords = dict(kwargs)
    keywords["use_device"] = "cuda" if keywords.pop("use_cuda") else None
    return partial(original, *args, **keywords)


def without_validation(original: Call, args: Args, kwargs: Kwargs) -> Optional[Call]:
    """Make the distribution unchecked, unless the script asked for the checks."""
    given = by_name(original, args, kwargs) or {}
    if given.get("validate_args") is not None:
        return None
    return partial(original, **dict(given, validate_args=False))


def skip_sample_check(original: Call, args: Args, kwargs: Kwargs) -> Optional[Call]:
    """Accept the value, unless the script asked for the checks."""
    return None if removed.VALIDATION_CHOICE in vars(args[0]) else nothing
