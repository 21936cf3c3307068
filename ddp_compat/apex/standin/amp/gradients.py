"""Scale gradients on their way into a ``scale_loss`` block, and unscale them on the way out."""

from typing import Any, Dict, List, Sequence

import torch
from torch import Tensor

from ddp_compat.torch_api import foreach

from .stash import drop_gradients


def _direct_gradients(optimizers: Sequence[Any]) -> List[Tensor]:
    """Return the gradients that need no copy, each once though optimizers may share it."""
    found = [p.grad for o in optimizers for p in o._amp_stash.own_masters(o)]
    return list({id(gradient): gradient for gradient in found if gradient is not None}.values())


def scale_earlier(optimizers: Sequence[Any], scale: float) -> None:
    """Bring gradients that are already there to this block's scale, so that backward adds to them.

    Setting them aside instead would hide them from DDP, and from its bucket views.
    """
    for optimizer in optimizers:
        stash = optimizer._amp_stash
        stash.start(optimizer)
        drop_gradients(stash.all_fp16_params)  # their masters have them
        if stash.already_patched:  # they are doomed, and must not count as a second overflow
            drop_gradients(stash.own_masters(optimizer))
    earlier = _direct_gradients(optimizers)
    if earlier and scale != 1:
        with torch.no_grad():
            _multiply(earlier, scale)


def _multiply(gradients: List[Tensor], factor: float) -> None:
    for group in foreach.alike(foreach.stored_values(gradients)):
        foreach.mul_(group, factor)


def unscale(optimizers: Sequence[Any], scale: float, check: bool) -> bool:
    """Give the optimizers unscaled gradients, and return whether one overflowed."""
    with torch.no_grad():
        widened = _widen_half_gradients(optimizers)
        gradients = _direct_gradients(optimizers) + list(widened.values())
        overflowed = divide(gradients, scale, check)
        _add_to_masters(widened)
    return overflowed


def divide(gradients: List[Tensor], scale: float, check: bool) -> bool:
    """Unscale gradients in place. With ``check``, wait to return whether one overflowed."""
    with torch.no_grad():
        if not check:
            _multiply(gradients, 1 / scale)
            return False
        groups = foreach.alike(foreach.stored_values(gradients))
        flags = [foreach.scale_and_check_(group, 1 / scale) for group in groups]
        return bool(flags) and bool(sum((flag.to(flags[0].device) for flag in flags[1:]), flags[0]))


def _widen_half_gradients(optimizers: Sequence[Any]) -> Dict[Tensor, Tensor]:
    """Return, for each master, its half weight's gradient in float32."""
    widened, targets, sources = {}, [], []
    for stash in (optimizer._amp_stash for optimizer in optimizers):
        for half, master in zip(stash.all_fp16_params, stash.all_fp32_from_fp16_params):
            gradient = half.grad
            if gradient is not None and gradient.is_sparse:
                widened[master] = gradient.float()
            elif gradient is not None:
                widened[master] = torch.empty_like(master)
                targets.append(widened[master])
                sources.append(gradient)
    foreach.copy_(targets, sources)
    return widened


def _add_to_masters(widened: Dict[Tensor, Tensor]) -> None:
    earlier, later = [], []
    for master, gradient in widened.items():
        if master.grad is None:
            master.grad = gradient
        else:
            earlier.append(master.grad)
            later.append(gradient)
    if earlier:
        foreach.add_(earlier, later)
