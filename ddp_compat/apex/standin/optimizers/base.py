"""The optimizers share their step, their state and Adam's moments."""

from typing import Any, Callable, Dict, Iterator, List, Optional

import torch
from torch import Tensor

from ddp_compat.torch_api import foreach

from .chunks import batches, chunks, in_float32

Group = Dict[str, Any]
Tensors = List[Tensor]


class ForeachOptimizer(torch.optim.Optimizer):
    """Like apex's kernels, this computes in float32 whatever the parameters are."""

    def __init__(self, params: Any, defaults: Group, **options: Any) -> None:
        super().__init__(params, defaults)
        vars(self).update(options)
        self._option_names = list(options)

    def __getstate__(self) -> Dict[str, Any]:
        options = {name: vars(self)[name] for name in [*self._option_names, "_option_names"]}
        return dict(super().__getstate__(), **options)

    def zero_grad(self, set_to_none: Optional[bool] = None) -> None:
        """Clear the gradients, by default as the constructor's ``set_grad_none`` says."""
        super().zero_grad(vars(self)["set_grad_none"] if set_to_none is None else set_to_none)

    def step(self, closure: Optional[Callable[[], Any]] = None) -> Any:
        """Update every parameter that has a gradient, and leave the gradients as they are."""
        loss = None if closure is None else closure()
        stepped = [[p for p in g["params"] if p.grad is not None] for g in self.param_groups]
        if any(p.grad.is_sparse for parameters in stepped for p in parameters):
            raise RuntimeError(f"{type(self).__name__} cannot take sparse gradients.")
        with torch.no_grad():
            self._step_groups(stepped)
        return loss

    def _step_groups(self, stepped: List[Tensors]) -> None:
        """Update these parameters, of which there is a list for each group."""
        for group, parameters in zip(self.param_groups, stepped):
            self._step_group(group, parameters)

    def _step_group(self, group: Group, parameters: Tensors) -> None:
        """Update these parameters of one group."""
        raise NotImplementedError

    def _chunks(self, batch: List[Any], *keys: str) -> Iterator[List[Tensors]]:
        """Yield a batch's weights, gradients and named state in float32, a chunk at a time.

        What the caller writes to the weights and the state is kept.
        """
        states = [self._state_of(batch, key) for key in keys]
        for views, gradients, *state in chunks(batch, [p.grad for p in batch], *states):
            weights = in_float32(views)
            yield [weights, in_float32(gradients), *state]
            if weights is not views:
                foreach.copy_(views, weights)

    def _all_chunks(self, parameters: Tensors, *keys: str) -> Iterator[List[Tensors]]:
        """Yield the chunks of every batch, for a rule that treats each element alike."""
        for batch in batches(parameters):
            yield from self._chunks(batch, *keys)

    def _state_of(self, parameters: Tensors, key: str) -> Tensors:
        """Return state that starts as zeros. Loading rounds it to half, so widen it again."""
        dtype = torch.promote_types(parameters[0].dtype, torch.float32)
        states = [self.state[parameter] for parameter in parameters]
        for parameter, state in zip(parameters, states):
            if state.get(key) is None:
                state[key] = torch.zeros_like(parameter, dtype=dtype)
            elif state[key].dtype != dtype:
                state[key] = state[key].to(dtype)
        return [state[key] for state in states]


def count_step(group: Group) -> None:
    """Count a step for the group. apex keeps no count for each parameter."""
    group["step"] = int(group.get("step", 0)) + 1


def bias_correction(group: Group, beta: float) -> float:
    """Return the share of its final size that an average with this decay has reached."""
    return float(1 - beta ** group["step"]) if group["bias_correction"] else 1.0


class AdamFamily(ForeachOptimizer):
    """Keeps the two moments of Adam."""

    MOMENTS = ("exp_avg", "exp_avg_sq")
    adam_w_mode: int

    def _advance(self, group: Group, chunk: List[Tensors], clipping: float, share: float) -> None:
        """Add the gradients times ``clipping`` to both moments, the first by ``share``."""
        weights, gradients, means, squares = chunk
        (beta1, beta2), decay = group["betas"], group["weight_decay"]
        if clipping != 1:
            gradients = foreach.mul(gradients, clipping)
        if decay and not self.adam_w_mode:
            gradients = foreach.add(gradients, weights, alpha=decay)
        foreach.mul_(means, beta1)
        foreach.add_(means, gradients, alpha=share)
        foreach.mul_(squares, beta2)
        foreach.addcmul_(squares, gradients, gradients, value=1 - beta2)

    def _direction(self, group: Group, chunk: List[Tensors]) -> Tensors:
        """Return Adam's step before the learning rate."""
        weights, _, means, squares = chunk
        beta1, beta2 = group["betas"]
        spreads = foreach.div(squares, bias_correction(group, beta2))
        foreach.sqrt_(spreads)
        foreach.add_(spreads, group["eps"])
        direction: Tensors = foreach.div(means, bias_correction(group, beta1))
        foreach.div_(direction, spreads)
        if group["weight_decay"] and self.adam_w_mode:
            foreach.add_(direction, weights, alpha=group["weight_decay"])
        return direction


def clipping_factor(norm: float, limit: float) -> float:
    """Return what brings gradients of this norm within the limit."""
    return limit / norm if norm > limit else 1.0
