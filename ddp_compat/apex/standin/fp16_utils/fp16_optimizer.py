"""``FP16_Optimizer`` trains a model that the script has cast to half by itself."""

from typing import Any, Callable, Dict, List, Optional

import torch
from torch import Tensor

from ..amp import gradients
from ..amp._amp_state import master_params, maybe_print
from ..amp.scaler import LossScaler
from ..amp.stash import Stash
from .fp16util import OptimizerWrapper, clip_grad_norm, model_grads_to_master_grads, zero_gradients

_SAVED_ATTRIBUTES = (
    "loss_scaler",
    "dynamic_loss_scale",
    "overflow",
    "first_closure_call_this_step",
)


class FP16_Optimizer(OptimizerWrapper):
    """Gives another optimizer float32 copies of the half weights, and scales the loss."""

    def __init__(
        self,
        init_optimizer: Any,
        static_loss_scale: float = 1.0,
        dynamic_loss_scale: bool = False,
        dynamic_loss_args: Optional[Dict[str, Any]] = None,
        verbose: bool = True,
    ) -> None:
        self.optimizer = init_optimizer
        self.verbose = verbose
        self._masters = masters = Stash(keeps_masters=True)
        masters.make_masters(init_optimizer)
        self.fp16_groups = masters.fp16_groups
        self.fp32_from_fp16_groups = masters.fp32_from_fp16_groups
        self.fp32_from_fp32_groups = masters.fp32_from_fp32_groups
        self.all_fp16_params = masters.all_fp16_params
        self.all_fp32_from_fp16_params = masters.all_fp32_from_fp16_params
        self.all_fp32_from_fp32_params = masters.all_fp32_from_fp32_params
        self.dynamic_loss_scale = bool(dynamic_loss_scale)
        if dynamic_loss_scale:
            self.loss_scaler = LossScaler("dynamic", **(dynamic_loss_args or {}))
        else:
            self.loss_scaler = LossScaler(static_loss_scale)
        self.overflow = False
        self.first_closure_call_this_step = True

    def __getstate__(self) -> None:
        raise RuntimeError("An FP16_Optimizer cannot be pickled. Save its state_dict().")

    @property
    def loss_scale(self) -> float:
        """Return the present scale."""
        return self.loss_scaler.loss_scale()

    @loss_scale.setter
    def loss_scale(self, scale: float) -> None:
        self.loss_scaler._loss_scale = scale

    def zero_grad(self, set_grads_to_None: bool = False) -> None:
        """Clear the gradients of the model's weights and of their copies."""
        zero_gradients([*master_params(self), *self.all_fp16_params], set_grads_to_None)

    def backward(
        self, loss: Any, update_master_grads: bool = True, retain_graph: bool = False
    ) -> None:
        """Run the backward pass of the scaled loss."""
        (loss.float() * self.loss_scale).backward(retain_graph=retain_graph)
        if update_master_grads:
            self.update_master_grads()

    def update_master_grads(self) -> None:
        """Give the optimizer unscaled gradients, and adjust a dynamic scale."""
        model_grads_to_master_grads(self.all_fp16_params, self.all_fp32_from_fp16_params)
        scaled = [p.grad for p in master_params(self) if p.grad is not None]
        self.overflow = gradients.divide(scaled, self.loss_scale, self.loss_scaler.dynamic)
        self.loss_scaler.update(self.overflow)

    def clip_master_grads(self, max_norm: float, norm_type: float = 2) -> Any:
        """Clip the unscaled gradients and return their norm, or -1 after an overflow."""
        return -1 if self.overflow else clip_grad_norm(master_params(self), max_norm, norm_type)

    def inspect_master_grad_data(self) -> Optional[List[List[Optional[Tensor]]]]:
        """Return the unscaled gradients of each group, or None after an overflow."""
        if self.overflow:
            return None
        return [[p.grad for p in group["params"]] for group in self.param_groups]

    def step(self, closure: Optional[Callable[[], Any]] = None) -> Any:
        """Update the copies and then the model, unless the gradients overflowed."""
        if self.overflow:
            maybe_print(
                f"Gradient overflow: this step is skipped, and the scale drops to {self.loss_scale}"
            )
            return None
        result = self.optimizer.step(*[lambda: self._evaluate(closure)] if closure else [])
        self._master_params_to_model_params()
        return result

    def _evaluate(self, closure: Callable[[], Any]) -> Any:
        """Call the closure on the latest weights, until its gradients do not overflow."""
        self._master_params_to_model_params()
        loss = closure()
        while self.overflow and self.loss_scale > 0:
            loss = closure()
        return loss

    def _master_params_to_model_params(self) -> None:
        self._masters.copy_masters_to_model()

    def state_dict(self) -> Dict[str, Any]:
        """Return the scaler, the inner optimizer's state and the copies, in apex's layout."""
        state = {name: getattr(self, name) for name in _SAVED_ATTRIBUTES}
        state["optimizer_state_dict"] = self.optimizer.state_dict()
        state["fp32_from_fp16"] = self.fp32_from_fp16_groups
        return state

    def load_state_dict(self, state_dict: Dict[str, Any]) -> None:
        """Restore what ``state_dict`` returned."""
        vars(self).update({name: state_dict[name] for name in _SAVED_ATTRIBUTES})
        if hasattr(self.loss_scaler, "cur_scale"):  # apex saved this kind until early 2019
            scale = vars(self.loss_scaler)["cur_scale"]
            self.loss_scaler = LossScaler("dynamic" if self.dynamic_loss_scale else scale, scale)
        self.optimizer.load_state_dict(state_dict["optimizer_state_dict"])
        with torch.no_grad():
            for group, saved in zip(self.fp32_from_fp16_groups, state_dict["fp32_from_fp16"]):
                for master, values in zip(group, saved):
                    master.copy_(values)
