"""Rules for losses, and for the checks of distributions."""

from functools import partial
from typing import Any

import torch
from torch.distributions.constraints import is_dependent
from torch.nn import functional

from ..core.arguments import Call
from ..torch_api import removed
from .rules import OldCall, refused

# Its rules call it again through the module, because a call may need more than one of them.
_BCE = "torch.nn.functional:binary_cross_entropy"
_NO_CHECKS = "If the value is meant, pass validate_args=False."


@refused(
    _BCE,
    "Give the target the input's shape.",
    r"Using a target size \(.*\) that is different to the input size \(.*\) is deprecated",
)
def target_of_other_shape(
    original: Call, input: Any, target: Any, weight: Any = None, *rest: Any, **options: Any
) -> OldCall:
    """Old releases of torch took a target of another shape, if it had as many elements."""
    if input.shape == target.shape or input.numel() != target.numel():
        return None
    weight = None if weight is None else weight.expand(target.shape).reshape(input.shape)
    target = target.reshape(input.shape)
    return partial(functional.binary_cross_entropy, input, target, weight, *rest, **options)


@refused(
    _BCE,
    "Use target.float(), or write 1.0 in torch.full.",
    r"Found dtype Long but expected (Float|Double|Half)",
    near=r"\bbinary_cross_entropy\b",
)
def integer_target(original: Call, input: Any, target: Any, *rest: Any, **options: Any) -> OldCall:
    """The target holds integers. Up to torch 1.5, torch.full(size, 1) gave floats."""
    if target.dtype is not torch.int64 or not input.is_floating_point():
        return None
    return partial(functional.binary_cross_entropy, input, target.to(input.dtype), *rest, **options)


@refused(
    _BCE,
    "Clamp the targets, or use binary_cross_entropy_with_logits.",
    r"all elements of target should be between 0 and 1",
)
def target_out_of_range(
    original: Call, input: Any, target: Any, weight: Any = None, *rest: Any, **options: Any
) -> OldCall:
    """Up to torch 1.13 binary_cross_entropy took targets outside [0, 1]."""
    outside = ((target < 0) | (target > 1)).any() and torch.isfinite(target).all()
    if not outside or (target.requires_grad and torch.is_grad_enabled()):
        return None  # a weight, which the target becomes here, gets no gradient

    def part(label: int, share: Any) -> Any:
        scale = share if weight is None else share * weight
        return original(input, torch.full_like(target, label), scale, *rest, **options)

    return lambda: part(1, target) + part(0, 1 - target)  # the loss is linear in the target


@refused(
    "torch.nn.functional:margin_ranking_loss",
    "Give the three tensors the same shape.",
    r"margin_ranking_loss : All input tensors should have same dimension",
)
def margin_ranking_loss(
    original: Call, input1: Any, input2: Any, target: Any, *rest: Any, **options: Any
) -> OldCall:
    """margin_ranking_loss used to broadcast tensors with different numbers of dimensions."""
    if input1.dim() == input2.dim() == target.dim():
        return None
    return partial(original, *torch.broadcast_tensors(input1, input2, target), *rest, **options)


def _breaks(constraint: Any, value: Any) -> bool:
    """Return whether a value is outside a constraint. NaN is a fault that should stay an error."""
    return not (is_dependent(constraint) or constraint.check(value).all() or (value != value).any())


@refused(
    "torch.distributions:Distribution.__init__",
    _NO_CHECKS,
    r"Expected parameter \w+ \(.*\) of distribution (?![\s\S]*\bnan\b)",
)
def unchecked_parameters(
    original: Call,
    self: Any,
    batch_shape: Any = (),
    event_shape: Any = (),
    validate_args: Any = None,
) -> OldCall:
    """A parameter is out of range. Up to torch 1.7 distributions did not check them."""
    given = [(limit, vars(self)[n]) for n, limit in self.arg_constraints.items() if n in vars(self)]
    if validate_args is not None or not any(_breaks(*each) for each in given):
        return None
    return partial(original, self, torch.Size(batch_shape), torch.Size(event_shape), False)


@refused(
    removed.SAMPLE_CHECK,
    _NO_CHECKS,
    r"Expected value argument \(.*\) to be within the support (?![\s\S]*\bnan\b)",
)
def unchecked_sample(original: Call, self: Any, value: Any) -> OldCall:
    """A value is outside the distribution's support. Up to torch 1.7 this was not checked."""
    asked_for_checks = removed.VALIDATION_CHOICE in vars(self)
    return (lambda: None) if not asked_for_checks and _breaks(self.support, value) else None
