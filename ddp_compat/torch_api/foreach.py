"""Each of these works on a list of tensors with one call into torch, from torch 1.10."""

from typing import Any, Dict, Iterable, List, Sequence, Tuple

import torch
from torch import Tensor

from ..core import versions

_torch: Any = torch
_FUSED_UNSCALE_ON_CPU = versions.torch_at_least(versions.FLOAT16_ON_CPU)

add, add_ = _torch._foreach_add, _torch._foreach_add_
mul, mul_ = _torch._foreach_mul, _torch._foreach_mul_
div, div_ = _torch._foreach_div, _torch._foreach_div_
sqrt, sqrt_ = _torch._foreach_sqrt, _torch._foreach_sqrt_
addcmul_, addcdiv_ = _torch._foreach_addcmul_, _torch._foreach_addcdiv_
zero_ = _torch._foreach_zero_

flatten = _torch._utils._flatten_dense_tensors
unflatten = _torch._utils._unflatten_dense_tensors


def copy_(targets: Sequence[Tensor], sources: Sequence[Tensor]) -> None:
    """Copy each source into its target, with which it must share no memory."""
    if not targets:
        return
    if hasattr(torch, "_foreach_copy_"):
        _torch._foreach_copy_(targets, sources)
    else:
        zero_(targets)
        add_(targets, sources)


def norms(tensors: Sequence[Tensor], order: float = 2) -> List[float]:
    """Return the norms of tensors on one device, at the cost of one synchronisation."""
    each = getattr(torch, "_foreach_norm", lambda tensors, p: [t.norm(p) for t in tensors])
    values: List[float] = torch.stack(each(tensors, order)).tolist()
    return values


def alike(tensors: Iterable[Tensor]) -> List[List[Tensor]]:
    """Group tensors by device and dtype, as the fused kernels want them."""
    groups: Dict[Tuple[torch.device, torch.dtype], List[Tensor]] = {}
    for tensor in tensors:
        groups.setdefault((tensor.device, tensor.dtype), []).append(tensor)
    return list(groups.values())


def stored_values(tensors: Iterable[Tensor]) -> List[Tensor]:
    """Return the tensors, with the stored values of a sparse one in its place."""
    return [tensor._values() if tensor.is_sparse else tensor for tensor in tensors]


def scale_and_check_(tensors: List[Tensor], factor: float) -> Tensor:
    """Multiply like tensors in place. The result, on their device, is 1 if any is not finite."""
    device = tensors[0].device
    if (device.type == "cpu" and not _FUSED_UNSCALE_ON_CPU) or tensors[0].dtype == torch.bfloat16:
        mul_(tensors, factor)
        overflow: Tensor = flatten(tensors).isfinite().all().logical_not().float()
        return overflow
    overflow = torch.zeros((), dtype=torch.float32, device=device)
    scale = torch.full((), factor, dtype=torch.float32, device=device)
    _torch._amp_foreach_non_finite_check_and_unscale_(tensors, overflow, scale)
    return overflow
