"""SGD, with apex's options and state."""

from typing import Any, Optional

from ddp_compat.torch_api import foreach

from .base import ForeachOptimizer, Group, Tensors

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

    def _step_group(self, group: Group, parameters: Tensors) -> None:
        if not group["momentum"]:
            for weights, gradients in self._all_chunks(parameters):
                self._update(group, weights, gradients, [], 0)
            return
        new: Tensors = []
        known: Tensors = []
        for parameter in parameters:
            (new if self.state[parameter].get(_BUFFER) is None else known).append(parameter)
        for these, share in ((new, 1), (known, 1 - group["dampening"])):  # the first is undampened
            for weights, gradients, buffers in self._all_chunks(these, _BUFFER):
                self._update(group, weights, gradients, buffers, share)

    def _update(
        self, group: Group, weights: Tensors, gradients: Tensors, buffers: Tensors, share: float
    ) -> None:
        decay, momentum = group["weight_decay"], group["momentum"]
        if decay and not self.wd_after_momentum:
            gradients = foreach.add(gradients, weights, alpha=decay)
        if momentum:
            foreach.mul_(buffers, momentum)
            foreach.add_(buffers, gradients, alpha=share)
            nesterov = group["nesterov"]
            gradients = foreach.add(gradients, buffers, alpha=momentum) if nesterov else buffers
        if decay and self.wd_after_momentum:
            gradients = foreach.add(gradients, weights, alpha=decay)
        foreach.add_(weights, gradients, alpha=-float(group["lr"]))
