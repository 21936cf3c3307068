"""Until August 2019 apex had a second ``FP16_Optimizer``, which went around ``FusedAdam``."""

from typing import Any, Dict, Optional

import torch

from ddp_compat.torch_api import foreach

from ..amp import gradients
from ..fp16_utils.fp16util import OptimizerWrapper, master_params_to_model_params, zero_gradients
from ..fp16_utils.loss_scaler import DynamicLossScaler

_SAVED_ALWAYS = ("dynamic_loss_scale", "cur_scale", "cur_iter")
_SAVED_IF_DYNAMIC = ("last_overflow_iter", "scale_factor", "scale_window")


class FP16_Optimizer(OptimizerWrapper, DynamicLossScaler):
    """Keeps one flat float32 copy of each group, and unscales in ``step``."""

    def __init__(
        self,
        init_optimizer: Any,
        static_loss_scale: float = 1.0,
        dynamic_loss_scale: bool = False,
        dynamic_loss_args: Optional[Dict[str, Any]] = None,
        verbose: bool = True,
    ) -> None:
        first_scale = 2**16 if dynamic_loss_scale else static_loss_scale
        super().__init__(**{"init_scale": first_scale, **(dynamic_loss_args or {})})
        self.optimizer = init_optimizer
        self.dynamic_loss_scale = bool(dynamic_loss_scale)
        self.verbose = verbose
        self.overflow = False
        self.fp16_groups = [group["params"] for group in self.param_groups]
        self.fp32_groups_flat = [
            torch.cat([p.detach().float().reshape(-1) for p in group]).requires_grad_()
            for group in self.fp16_groups
        ]
        for group, master in zip(self.param_groups, self.fp32_groups_flat):
            group["params"] = [master]

    def zero_grad(self, set_grads_to_None: bool = True) -> None:
        """Clear the gradients of the model's weights."""
        zero_gradients([p for group in self.fp16_groups for p in group], set_grads_to_None)

    def backward(self, loss: Any, retain_graph: bool = False) -> None:
        """Run the backward pass of the scaled loss."""
        super().backward(loss.float(), retain_graph)

    def step(self, closure: Any = None) -> None:
        """Update the copies and then the model, unless a gradient overflowed."""
        flat = [torch.zeros_like(master) for master in self.fp32_groups_flat]
        for group, master, gradient in zip(self.fp16_groups, self.fp32_groups_flat, flat):
            master.grad = gradient
            for parameter, part in zip(group, foreach.unflatten(gradient, group)):
                if parameter.grad is not None:
                    part.copy_(parameter.grad.detach())
        self.overflow = gradients.divide(flat, self.cur_scale, check=True)
        if not self.overflow:
            self.optimizer.step()
            for group, master in zip(self.fp16_groups, self.fp32_groups_flat):
                master_params_to_model_params(group, [master], flat_master=True)
        elif self.verbose:
            print(f"Gradient overflow at a scale of {self.cur_scale}: this step is skipped.")
        zero_gradients(self.fp32_groups_flat, to_none=True)
        if self.dynamic_loss_scale:
            self.update_scale(self.overflow)
        else:
            self.cur_iter += 1

    def state_dict(self) -> Dict[str, Any]:
        """Return the scale, the inner optimizer's state and the copies, in apex's layout."""
        names = _SAVED_ALWAYS + _SAVED_IF_DYNAMIC * self.dynamic_loss_scale + ("fp32_groups_flat",)
        state = {name: getattr(self, name) for name in names}
        return dict(state, optimizer_state_dict=self.optimizer.state_dict())

    def load_state_dict(self, state_dict: Dict[str, Any]) -> None:
        """Restore what ``state_dict`` returned."""
        for name in _SAVED_ALWAYS + _SAVED_IF_DYNAMIC * state_dict["dynamic_loss_scale"]:
            setattr(self, name, state_dict[name])
        self.optimizer.load_state_dict(state_dict["optimizer_state_dict"])
        for master, saved in zip(self.fp32_groups_flat, state_dict["fp32_groups_flat"]):
            master.detach().copy_(saved.detach())
