from typing import Any, List, Tuple

from torch import Tensor

from ddp_compat.torch_api import foreach

from .base import AdamFamily, Group


class FusedAdam(AdamFamily):
    """Adam (Kingma and Ba, 2015), by default with AdamW's decay (Loshchilov and Hutter, 2019)."""

    def __init__(
        self,
        params: Any,
        lr: float = 1e-3,
        bias_correction: bool = True,
        betas: Tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        adam_w_mode: bool = True,
        weight_decay: float = 0.0,
        amsgrad: bool = False,
        set_grad_none: bool = True,
        capturable: bool = False,
        master_weights: bool = False,
    ) -> None:
        if amsgrad:
            raise RuntimeError("FusedAdam has no AMSGrad variant.")
        if capturable or master_weights:
            raise RuntimeError(
                "The stand-in's FusedAdam has neither capturable nor master_weights. Use"
                " torch.optim.AdamW(capturable=True), or amp's O2."
            )
        defaults = dict(
            lr=lr, bias_correction=bias_correction, betas=betas, eps=eps, weight_decay=weight_decay
        )
        super().__init__(
            params, defaults, adam_w_mode=int(adam_w_mode), set_grad_none=set_grad_none
        )

    def _update(
        self, group: Group, parameters: List[Tensor], weights: List[Tensor], gradients: List[Tensor]
    ) -> None:
        direction = self._direction(group, parameters, weights, gradients, 1 - group["betas"][0])
        foreach.add_(weights, direction, alpha=-float(group["lr"]))
