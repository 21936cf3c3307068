import math
from typing import Any, List, Tuple

from torch import Tensor

from ddp_compat.torch_api import foreach

from .base import AdamFamily, Group, in_float32


class FusedLAMB(AdamFamily):
    """LAMB (You et al., 2020), after clipping the norm of all gradients together."""

    use_nvlamb: bool

    def __init__(
        self,
        params: Any,
        lr: float = 1e-3,
        bias_correction: bool = True,
        betas: Tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-6,
        weight_decay: float = 0.01,
        amsgrad: bool = False,
        adam_w_mode: bool = True,
        grad_averaging: bool = True,
        set_grad_none: bool = True,
        max_grad_norm: float = 1.0,
        use_nvlamb: bool = False,
    ) -> None:
        if amsgrad:
            raise RuntimeError("FusedLAMB has no AMSGrad variant.")
        defaults = dict(
            lr=lr,
            bias_correction=bias_correction,
            betas=betas,
            eps=eps,
            weight_decay=weight_decay,
            grad_averaging=grad_averaging,
            max_grad_norm=max_grad_norm,
        )
        options = dict(
            adam_w_mode=int(adam_w_mode), set_grad_none=set_grad_none, use_nvlamb=use_nvlamb
        )
        super().__init__(params, defaults, **options)

    def _begin_step(self) -> None:
        super()._begin_step()
        batches = (in_float32([p.grad for p in parameters]) for _, parameters in self._batches())
        total = math.sqrt(sum(norm * norm for batch in batches for norm in foreach.norms(batch)))
        limit = self.defaults["max_grad_norm"]
        self._clipping = limit / total if total > limit else 1.0

    def _update(
        self, group: Group, parameters: List[Tensor], weights: List[Tensor], gradients: List[Tensor]
    ) -> None:
        share = 1 - group["betas"][0] if group["grad_averaging"] else 1
        clipped = foreach.mul(gradients, self._clipping)
        direction = self._direction(group, parameters, weights, clipped, share)
        # apex exempts parameters without decay, such as biases, from the trust ratio.
        if group["weight_decay"] or self.use_nvlamb:
            norms = foreach.norms([*weights, *direction])
            pairs = zip(norms, norms[len(weights) :])
            foreach.mul_(direction, [size / step if size and step else 1.0 for size, step in pairs])
        foreach.add_(weights, direction, alpha=-float(group["lr"]))
