"""Adagrad, with apex's options and state."""

from typing import Any

from ddp_compat.torch_api import foreach

from .base import ForeachOptimizer, Group, Tensors


class FusedAdagrad(ForeachOptimizer):
    """Adagrad (Duchi et al., 2011). ``adagrad_w_mode`` decouples its weight decay."""

    adagrad_w_mode: int

    def __init__(
        self,
        params: Any,
        lr: float = 1e-2,
        eps: float = 1e-10,
        weight_decay: float = 0.0,
        set_grad_none: bool = True,
        adagrad_w_mode: bool = False,
    ) -> None:
        defaults = dict(lr=lr, eps=eps, weight_decay=weight_decay)
        super().__init__(
            params, defaults, adagrad_w_mode=int(adagrad_w_mode), set_grad_none=set_grad_none
        )

    def _step_group(self, group: Group, parameters: Tensors) -> None:
        decay, rate = group["weight_decay"], float(group["lr"])
        for weights, gradients, sums in self._all_chunks(parameters, "sum"):
            if decay and self.adagrad_w_mode:
                foreach.mul_(weights, 1 - rate * decay)
            elif decay:
                gradients = foreach.add(gradients, weights, alpha=decay)
            foreach.addcmul_(sums, gradients, gradients)
            spreads = foreach.sqrt(sums)
            foreach.add_(spreads, group["eps"])
            foreach.addcdiv_(weights, gradients, spreads, value=-rate)
