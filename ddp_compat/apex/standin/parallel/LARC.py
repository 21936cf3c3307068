"""Layer-wise adaptive rate clipping."""

from typing import Any, Dict, List

import torch

from ddp_compat.torch_api import foreach


class LARC:
    """Gives another optimizer a rate for each layer (You, Gitman and Ginsburg, 2017).

    With ``clip``, a layer's rate is capped at the optimizer's rather than multiplied by it.
    """

    LARC: "type"

    def __init__(
        self, optimizer: Any, trust_coefficient: float = 0.02, clip: bool = True, eps: float = 1e-8
    ) -> None:
        self.optim = optimizer
        self.trust_coefficient = trust_coefficient
        self.clip = clip
        self.eps = eps

    def __getattr__(self, name: str) -> Any:
        # pickle must not find the inner optimizer's __getstate__, and starts without one inside.
        if name == "optim" or name.startswith("__"):
            raise AttributeError(name)
        return getattr(self.optim, name)

    def __repr__(self) -> str:
        return repr(self.optim)

    @property
    def param_groups(self) -> Any:
        """Return the inner optimizer's groups."""
        return self.optim.param_groups

    @param_groups.setter
    def param_groups(self, groups: Any) -> None:
        self.optim.param_groups = groups

    def step(self) -> None:
        """Scale each layer's gradient by its rate, and step the inner optimizer."""
        groups = self.optim.param_groups
        decays = [group.get("weight_decay", 0) for group in groups]
        try:
            for group, decay in zip(groups, decays):
                group["weight_decay"] = 0  # it goes into the gradients, to be scaled with them
                for parameters in foreach.alike(p for p in group["params"] if p.grad is not None):
                    with torch.no_grad():
                        self._adapt(group, parameters, decay)
            self.optim.step()
        finally:
            for group, decay in zip(groups, decays):
                group["weight_decay"] = decay

    def _adapt(self, group: Dict[str, Any], parameters: List[Any], decay: float) -> None:
        norms = foreach.norms(parameters + [parameter.grad for parameter in parameters])
        weights, factors = [], []
        for parameter, size, slope in zip(parameters, norms, norms[len(parameters) :]):
            if size != 0 and slope != 0:
                rate = self.trust_coefficient * size / (slope + size * decay + self.eps)
                if self.clip:
                    rate = rate / float(group["lr"]) if rate < group["lr"] else 1.0
                weights.append(parameter)
                factors.append(rate)
        if weights:
            gradients = [weight.grad for weight in weights]
            foreach.add_(gradients, weights, alpha=decay)
            foreach.mul_(gradients, factors)


LARC.LARC = LARC  # in apex, apex.parallel.LARC is this module, and scripts write LARC.LARC
