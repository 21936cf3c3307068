"""For each optimizer, amp keeps float32 copies of half weights, and a pending skip."""

from typing import Any, List

import torch
from torch import Tensor

from ddp_compat.torch_api import foreach


class Stash:
    """``optimizer._amp_stash``. The attributes that scripts touch have apex's names."""

    def __init__(self, keeps_masters: bool) -> None:
        self.keeps_masters = keeps_masters
        self.lazy_init_called = False
        self.already_patched = False  # the next step is to be skipped
        self.skip_notice = ""
        self.params_have_scaled_gradients = False
        self.all_fp16_params: List[Tensor] = []
        self.all_fp32_from_fp16_params: List[Tensor] = []
        self.fp16_groups: List[List[Tensor]] = []
        self.fp32_from_fp16_groups: List[List[Tensor]] = []
        self.fp32_from_fp32_groups: List[List[Tensor]] = []

    @property
    def all_fp32_from_fp32_params(self) -> List[Tensor]:
        """Return the trained parameters that need no copy."""
        return [parameter for group in self.fp32_from_fp32_groups for parameter in group]

    def make_masters(self, optimizer: Any) -> None:
        """Put float32 copies in the place of half weights, in groups that have none yet."""
        if not self.keeps_masters:
            return
        for group in optimizer.param_groups[len(self.fp16_groups) :]:
            trained = [parameter for parameter in group["params"] if parameter.requires_grad]
            halves = [parameter for parameter in trained if parameter.element_size() == 2]
            masters = {half: half.detach().float().requires_grad_() for half in halves}
            group["params"][:] = [
                masters.get(parameter, parameter) for parameter in group["params"]
            ]
            for half in filter(optimizer.state.__contains__, halves):
                state = optimizer.state[masters[half]] = optimizer.state.pop(half)
                state.update(
                    {key: value.float() for key, value in state.items() if _is_half(value)}
                )
            self.fp16_groups.append(halves)
            self.fp32_from_fp16_groups.append(list(masters.values()))
            self.fp32_from_fp32_groups.append([p for p in trained if p not in masters])
            self.all_fp16_params += halves
            self.all_fp32_from_fp16_params += masters.values()

    def start(self, optimizer: Any) -> None:
        """Copy the model to the masters once, as late as can be: a checkpoint may come first."""
        self.make_masters(optimizer)
        if not self.lazy_init_called:
            self.lazy_init_called = True
            with torch.no_grad():
                foreach.copy_(self.all_fp32_from_fp16_params, self.all_fp16_params)

    def copy_masters_to_model(self) -> None:
        """Round the float32 copies into the half weights."""
        with torch.no_grad():
            foreach.copy_(self.all_fp16_params, self.all_fp32_from_fp16_params)

    def own_masters(self, optimizer: Any) -> List[Tensor]:
        """Return the parameters that the optimizer updates directly."""
        parameters = [
            parameter for group in optimizer.param_groups for parameter in group["params"]
        ]
        if not self.all_fp16_params:
            return parameters
        copies = set(map(id, self.all_fp32_from_fp16_params))
        return [parameter for parameter in parameters if id(parameter) not in copies]


def _is_half(value: Any) -> bool:
    return isinstance(value, Tensor) and value.dtype in (torch.float16, torch.bfloat16)


def drop_gradients(parameters: List[Tensor]) -> None:
    """Set each parameter's gradient to None."""
    for parameter in parameters:
        parameter.grad = None
