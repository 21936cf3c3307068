"""CPU kernels that stand in for CUDA's, so that SyncBatchNorm and GradScaler run unchanged."""

from typing import Any, List, Optional, Tuple

import torch
from torch import Tensor

from ..core.ledger import Ledger
from ..torch_api import kernels

Maybe = Optional[Tensor]


def apply(ledger: Ledger) -> None:
    """Register each kernel that this torch lacks."""
    supplied = kernels.Kernels(ledger)
    supplied.supply("batch_norm_stats", _stats)
    supplied.supply("batch_norm_gather_stats", _gather_equal_stats)
    supplied.supply("batch_norm_gather_stats_with_counts", _gather_stats)
    supplied.supply("batch_norm_elemt", _normalise)
    supplied.supply("batch_norm_backward_reduce", _backward_sums)
    supplied.supply("batch_norm_backward_elemt", _input_gradient)
    supplied.supply(kernels.UNSCALE, _unscale)
    supplied.supply(kernels.UPDATE_SCALE, _update_scale)


def _wide(tensor: Tensor) -> Tensor:
    return tensor.to(torch.promote_types(tensor.dtype, torch.float32))


def _other_dims(batch: Tensor) -> List[int]:
    return [0, *range(2, batch.dim())]


def _per_channel(values: Tensor, batch: Tensor) -> Tensor:
    return values.reshape(-1, *[1] * (batch.dim() - 2))


def _stats(batch: Tensor, eps: float) -> Tuple[Tensor, Tensor]:
    mean, variance = torch.batch_norm_update_stats(_wide(batch), None, None, 0.0)
    return mean, (variance + eps).rsqrt()


def _gather_stats(
    batch: Tensor,
    means: Tensor,
    invstds: Tensor,
    running_mean: Maybe,
    running_var: Maybe,
    momentum: float,
    eps: float,
    counts: Tensor,
) -> Tuple[Tensor, Tensor]:
    """Combine the ranks' statistics, of which each has a row, and update the running ones."""
    counts = counts.to(means.dtype).reshape(-1, 1)
    total = counts.sum()
    mean = (means * counts).sum(0) / total
    variances = (invstds.pow(-2) - eps).clamp(min=0)
    variance = ((variances + (means - mean).square()) * counts).sum(0) / total
    for running, now in ((running_mean, mean), (running_var, variance * total / (total - 1))):
        if running is not None:
            running.data.copy_((1 - momentum) * running + momentum * now)
    return mean, (variance + eps).rsqrt()


def _gather_equal_stats(batch: Tensor, means: Tensor, *rest: Any) -> Tuple[Tensor, Tensor]:
    *others, count = rest
    arguments: List[Any] = [*others, means.new_full((len(means),), count)]
    return _gather_stats(batch, means, *arguments)


def _normalise(
    batch: Tensor, weight: Maybe, bias: Maybe, mean: Tensor, invstd: Tensor, eps: float
) -> Tensor:
    scale = invstd if weight is None else invstd * weight
    output = (batch - _per_channel(mean, batch)).mul_(_per_channel(scale, batch))
    return (output if bias is None else output.add_(_per_channel(bias, batch))).to(batch.dtype)


def _backward_sums(
    gradient: Tensor, batch: Tensor, mean: Tensor, invstd: Tensor, weight: Maybe, *wanted: bool
) -> Tuple[Tensor, Tensor, Tensor, Tensor]:
    """Return this rank's two sums for the input's gradient, and the weight's and the bias's."""
    dims, dtype = _other_dims(batch), (mean if weight is None else weight).dtype
    plain = _wide(gradient).sum(dims)
    centred = (batch - _per_channel(mean, batch)).mul_(gradient).sum(dims)
    return plain, centred, (centred * invstd).to(dtype), plain.to(dtype, copy=True)


def _input_gradient(
    gradient: Tensor,
    batch: Tensor,
    mean: Tensor,
    invstd: Tensor,
    weight: Maybe,
    plain_sum: Tensor,
    centred_sum: Tensor,
    counts: Tensor,
) -> Tensor:
    total = counts.sum()
    slope = _per_channel(-centred_sum / total * invstd.square(), batch)
    scale = _per_channel(invstd if weight is None else invstd * weight, batch)
    result = (batch - _per_channel(mean, batch)).mul_(slope).add_(gradient)
    return result.sub_(_per_channel(plain_sum / total, batch)).mul_(scale).to(batch.dtype)


def _unscale(gradients: List[Tensor], found_inf: Tensor, inv_scale: Tensor) -> None:
    for gradient in gradients:
        if not _wide(gradient).isfinite().all():
            found_inf.fill_(1)
        gradient.mul_(inv_scale.item())


def _update_scale(
    scale: Tensor, good_steps: Tensor, found_inf: Tensor, growth: float, backoff: float, every: int
) -> Tensor:
    if found_inf.item():
        good_steps.zero_()
        return scale.mul_(backoff)
    if good_steps.add_(1).item() == every:
        good_steps.zero_()
        if (scale * growth).isfinite().all():
            scale.mul_(growth)
    return scale
