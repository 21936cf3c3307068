"""What the three optimizers share."""

from typing import Any, Callable, Dict, Iterator, List, Optional, Tuple

import torch
from torch import Tensor

from ddp_compat.torch_api import foreach

Group = Dict[str, Any]


class ForeachOptimizer(torch.optim.Optimizer):
    """Like apex's kernels, it computes in float32 whatever the parameters are."""

    def __init__(self, params: Any, defaults: Group, **options: Any) -> None:
        super().__init__(params, defaults)
        vars(self).update(options)
        self._option_names = list(options)

    def __getstate__(self) -> Dict[str, Any]:
        options = {name: vars(self)[name] for name in [*self._option_names, "_option_names"]}
        return dict(super().__getstate__(), **options)

    def zero_grad(self, set_to_none: Optional[bool] = None) -> None:
        super().zero_grad(vars(self)["set_grad_none"] if set_to_none is None else set_to_none)

    def step(self, closure: Optional[Callable[[], Any]] = None) -> Any:
        loss = None if closure is None else closure()
        with torch.no_grad():
            self._begin_step()
            for group, parameters in self._batches():
                weights = in_float32(parameters)
                gradients = in_float32([parameter.grad for parameter in parameters])
                self._update(group, parameters, weights, gradients)
                if weights is not parameters:
                    foreach.copy_(parameters, weights)
        return loss

    def _batches(self) -> Iterator[Tuple[Group, List[Any]]]:
        for group in self.param_groups:
            stepped = [parameter for parameter in group["params"] if parameter.grad is not None]
            if any(parameter.grad.is_sparse for parameter in stepped):
                raise RuntimeError(f"{type(self).__name__} cannot take sparse gradients.")
            for parameters in foreach.alike(stepped):
                yield group, parameters

    def _begin_step(self) -> None:
        """Called once, before any update."""

    def _update(
        self, group: Group, parameters: List[Tensor], weights: List[Tensor], gradients: List[Tensor]
    ) -> None:
        """Change ``weights``, the values of ``parameters``, in place; leave ``gradients`` be."""
        raise NotImplementedError

    def _state_of(self, parameters: List[Tensor], key: str) -> List[Tensor]:
        """Zero at first, and never in half precision, to which loading a checkpoint rounds it."""
        dtype = torch.promote_types(parameters[0].dtype, torch.float32)
        states = [self.state[parameter] for parameter in parameters]
        for parameter, state in zip(parameters, states):
            if state.get(key) is None:
                state[key] = torch.zeros_like(parameter, dtype=dtype)
            elif state[key].dtype != dtype:
                state[key] = state[key].to(dtype)
        return [state[key] for state in states]


def in_float32(tensors: List[Any]) -> List[Tensor]:
    if tensors[0].element_size() > 2:
        return tensors
    wide = [torch.empty_like(tensor, dtype=torch.float32) for tensor in tensors]
    foreach.copy_(wide, tensors)
    return wide


class AdamFamily(ForeachOptimizer):
    adam_w_mode: int

    def _begin_step(self) -> None:
        for group in self.param_groups:  # apex counts by group, not by parameter
            group["step"] = int(group.get("step", 0)) + 1

    def _direction(
        self,
        group: Group,
        parameters: List[Tensor],
        weights: List[Tensor],
        gradients: List[Tensor],
        gradient_share: float,
    ) -> List[Tensor]:
        """Advance both moments, and return Adam's step before the learning rate."""
        (beta1, beta2), decay = group["betas"], group["weight_decay"]
        if decay and not self.adam_w_mode:
            gradients = foreach.add(gradients, weights, alpha=decay)
        means, squares = (
            self._state_of(parameters, "exp_avg"),
            self._state_of(parameters, "exp_avg_sq"),
        )
        foreach.mul_(means, beta1)
        foreach.add_(means, gradients, alpha=gradient_share)
        foreach.mul_(squares, beta2)
        foreach.addcmul_(squares, gradients, gradients, value=1 - beta2)

        corrected = group["bias_correction"]
        spreads = foreach.div(squares, 1 - beta2 ** group["step"] if corrected else 1)
        foreach.sqrt_(spreads)
        foreach.add_(spreads, group["eps"])
        direction: List[Tensor] = foreach.div(means, 1 - beta1 ** group["step"] if corrected else 1)
        foreach.div_(direction, spreads)
        if decay and self.adam_w_mode:
            foreach.add_(direction, weights, alpha=decay)
        return direction
