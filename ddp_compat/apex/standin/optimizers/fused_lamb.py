"""LAMB, with apex's options and state."""

from typing import Any, List, Tuple

from ddp_compat.torch_api import foreach

from .base import AdamFamily, Group, Tensors, clipping_factor, count_step
from .chunks import batches, gradient_norms, is_one_chunk, joint_norm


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

    def _step_groups(self, stepped: List[Tensors]) -> None:
        norms = gradient_norms(parameter for parameters in stepped for parameter in parameters)
        clipping = clipping_factor(joint_norm(norms.values()), self.defaults["max_grad_norm"])
        for group, parameters in zip(self.param_groups, stepped):
            count_step(group)
            for batch in batches(parameters):
                self._step_batch(group, batch, clipping)

    def _step_batch(self, group: Group, batch: Tensors, clipping: float) -> None:
        share, rate = 1 - group["betas"][0] if group["grad_averaging"] else 1, float(group["lr"])
        # apex exempts parameters without decay, such as biases, from the trust ratio.
        exempt = not (group["weight_decay"] or self.use_nvlamb)
        norms = []
        for chunk in self._chunks(batch, *self.MOMENTS):
            self._advance(group, chunk, clipping, share)
            weights, direction = chunk[0], self._direction(group, chunk)
            if not exempt:
                norms.append(foreach.norms([*weights, *direction]))
                if not is_one_chunk(batch):
                    continue
                foreach.mul_(direction, _trust_ratios(norms))
            foreach.add_(weights, direction, alpha=-rate)
        if not exempt and not is_one_chunk(batch):
            # The ratio needs all of a large tensor's direction, which is too much to keep.
            (ratio,) = _trust_ratios(norms)
            for chunk in self._chunks(batch, *self.MOMENTS):
                foreach.add_(chunk[0], self._direction(group, chunk), alpha=-rate * ratio)


def _trust_ratios(norms_by_chunk: List[List[float]]) -> List[float]:
    """Return each tensor's ratio. A chunk has the weights' norms, and then the directions'."""
    norms = [joint_norm(parts) for parts in zip(*norms_by_chunk)]
    pairs = zip(norms, norms[len(norms) // 2 :])
    return [size / step if size and step else 1.0 for size, step in pairs]
