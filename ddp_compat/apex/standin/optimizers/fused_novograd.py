"""NovoGrad, with apex's options and state."""

import math
from typing import Any, Dict, Tuple

import torch
from torch import Tensor

from ddp_compat.torch_api import foreach

from .base import ForeachOptimizer, Group, Tensors, bias_correction, count_step
from .chunks import batches, gradient_norms

_ORDERS = {2: 2.0, 0: math.inf}  # by norm_type


class FusedNovoGrad(ForeachOptimizer):
    """NovoGrad (Ginsburg et al., 2019), whose second moment is one norm for each tensor."""

    moment_mode: int

    def __init__(
        self,
        params: Any,
        lr: float = 1e-3,
        bias_correction: bool = True,
        betas: Tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0.0,
        amsgrad: bool = False,
        reg_inside_moment: bool = False,
        grad_averaging: bool = True,
        norm_type: int = 2,
        init_zero: bool = False,
        set_grad_none: bool = True,
    ) -> None:
        if amsgrad:
            raise RuntimeError("FusedNovoGrad has no AMSGrad variant.")
        if norm_type not in _ORDERS:
            raise RuntimeError("norm_type must be 2, or 0 for the largest absolute value.")
        defaults = dict(
            lr=lr,
            bias_correction=bias_correction,
            betas=betas,
            eps=eps,
            weight_decay=weight_decay,
            grad_averaging=grad_averaging,
            norm_type=norm_type,
            init_zero=init_zero,
        )
        super().__init__(
            params, defaults, moment_mode=int(not reg_inside_moment), set_grad_none=set_grad_none
        )

    def _step_group(self, group: Group, parameters: Tensors) -> None:
        count_step(group)
        (beta1, beta2), rate = group["betas"], float(group["lr"])
        share = 1 - beta1 if group["grad_averaging"] else 1
        norms, correction = _average_norms(group, parameters), bias_correction(group, beta2) ** 0.5
        for batch in batches(parameters):
            spreads = [norms[parameter] / correction + group["eps"] for parameter in batch]
            for weights, gradients, means in self._chunks(batch, "exp_avg"):
                foreach.mul_(means, beta1)
                if self.moment_mode:
                    foreach.add_(means, gradients, alpha=share)
                    foreach.mul_(weights, 1 - rate * group["weight_decay"])
                    direction = foreach.div(means, spreads)
                else:
                    foreach.add_(means, foreach.div(gradients, spreads), alpha=share)
                    foreach.add_(means, weights, alpha=share * group["weight_decay"])
                    direction = means
                foreach.add_(weights, direction, alpha=-rate / bias_correction(group, beta1))


def _average_norms(group: Group, parameters: Tensors) -> Dict[Tensor, float]:
    """Advance the running norms, which apex stores in the group: half tensors' first."""
    order, beta = _ORDERS[group["norm_type"]], group["betas"][1]
    power = 2 if order == 2 else 1
    norms, stored = gradient_norms(parameters, order), []
    for index, half in enumerate((True, False)):
        these = [p for p in parameters if (p.element_size() == 2) == half]
        now = torch.tensor([norms[p] for p in these], dtype=torch.float32, device="cpu")
        first = torch.zeros_like(now) if group["init_zero"] else now
        before = group["exp_avg_sq"][index].cpu() if "exp_avg_sq" in group else first
        if len(before) != len(now):
            raise AssertionError("FusedNovoGrad needs gradients for the same tensors at each step.")
        stored.append((beta * before**power + (1 - beta) * now**power) ** (1 / power))
        norms.update(zip(these, stored[-1].tolist()))
    group["exp_avg_sq"] = stored
    return norms
