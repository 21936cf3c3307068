from typing import Any, List, Optional

from torch import Tensor

from ddp_compat.torch_api import foreach

from .base import ForeachOptimizer, Group

_BUFFER = "momentum_buffer"


class FusedSGD(ForeachOptimizer):
    """SGD with torch's form of momentum. Weight decay may bypass the momentum."""

    wd_after_momentum: bool

    def __init__(
        self,
        params: Any,
        lr: Optional[float] = None,
        momentum: float = 0,
        dampening: float = 0,
        weight_decay: float = 0,
        nesterov: bool = False,
        wd_after_momentum: bool = False,
        materialize_master_grads: bool = True,
        set_grad_none: bool = False,
    ) -> None:
        if min(lr or 0, momentum, weight_decay) < 0:
            raise ValueError("lr, momentum and weight_decay must not be negative.")
        if nesterov and (momentum == 0 or dampening != 0):
            raise ValueError("nesterov needs some momentum and no dampening.")
        defaults = dict(
            lr=lr,
            momentum=momentum,
            dampening=dampening,
            weight_decay=weight_decay,
            nesterov=nesterov,
        )
        super().__init__(
            params,
            defaults,
            wd_after_momentum=wd_after_momentum,
            materialize_master_grads=materialize_master_grads,
            set_grad_none=set_grad_none,
        )
        if any(group["lr"] is None for group in self.param_groups):
            raise ValueError("FusedSGD needs lr, for all parameters or in each group.")

    def _update(
        self, group: Group, parameters: List[Tensor], weights: List[Tensor], gradients: List[Tensor]
    ) -> None:
        decay = group["weight_decay"]
        if decay and not self.wd_after_momentum:
            gradients = foreach.add(gradients, weights, alpha=decay)
        if group["momentum"]:
            gradients = self._with_momentum(group, parameters, gradients)
        if decay and self.wd_after_momentum:
            gradients = foreach.add(gradients, weights, alpha=decay)
        foreach.add_(weights, gradients, alpha=-float(group["lr"]))

    def _with_momentum(
        self, group: Group, parameters: List[Tensor], gradients: List[Tensor]
    ) -> Any:
        new = [at for at, p in enumerate(parameters) if self.state[p].get(_BUFFER) is None]
        buffers = self._state_of(parameters, _BUFFER)
        foreach.mul_(buffers, group["momentum"])
        foreach.add_(buffers, gradients, alpha=1 - group["dampening"])
        foreach.copy_([buffers[at] for at in new], [gradients[at] for at in new])  # undampened
        if group["nesterov"]:
            return foreach.add(gradients, buffers, alpha=group["momentum"])
        return buffers
