"""Cast a network, and keep float32 masters of its weights."""

from typing import Any, List, Tuple

import torch
from torch import Tensor, nn

from ddp_compat.torch_api import foreach, modules

clip_grad_norm = nn.utils.clip_grad_norm_


class tofp16(nn.Module):
    """Casts its input to half."""

    def forward(self, input: Tensor) -> Tensor:
        return input.half()


class FP16Model(nn.Module):
    """Runs a network in half precision, apart from its batch norms."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = convert_network(network, torch.float16)

    def forward(self, *inputs: Tensor) -> Any:
        return self.network(*[tensor.half() for tensor in inputs])


def _stays_float32(layer: nn.Module) -> bool:
    return isinstance(layer, modules.BatchNorm) and layer.affine


def BN_convert_float(module: nn.Module) -> nn.Module:
    """Cast every batch norm that has weights to float32."""
    for layer in filter(_stays_float32, module.modules()):
        layer.float()
    return module


def network_to_half(network: nn.Module) -> nn.Module:
    """Cast a network to half, apart from batch norms, behind a layer that casts its input."""
    network.half()
    return nn.Sequential(tofp16(), BN_convert_float(network))


def convert_module(module: nn.Module, dtype: torch.dtype) -> None:
    """Cast a module's own tensors, but not its children's."""
    parameters = modules.own_parameters(module)
    gradients = [parameter.grad for parameter in parameters if parameter.grad is not None]
    for tensor in parameters + gradients + modules.own_buffers(module):
        if tensor.is_floating_point():
            tensor.data = tensor.data.to(dtype)


def convert_network(network: nn.Module, dtype: torch.dtype) -> nn.Module:
    """Cast a network in place, apart from batch norms that have weights."""
    for layer in network.modules():
        if not _stays_float32(layer):
            convert_module(layer, dtype)
        if isinstance(layer, nn.RNNBase):
            layer.flatten_parameters()
    return network


def prep_param_lists(model: nn.Module, flat_master: bool = False) -> Tuple[List[Any], List[Any]]:
    """Return the trained parameters and their float32 copies, or one flat copy of them all."""
    trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
    copies = [parameter.detach().to(torch.float32, copy=True) for parameter in trained]
    if not flat_master:
        return trained, [copy.requires_grad_() for copy in copies]
    master = nn.Parameter(foreach.flatten(copies))
    master.grad = torch.zeros_like(master)
    return trained, [master]


def model_grads_to_master_grads(
    model_params: Any, master_params: Any, flat_master: bool = False
) -> None:
    """Copy the model's gradients to the masters."""
    if flat_master:
        gradients = [parameter.grad for parameter in model_params]
        targets = foreach.unflatten(master_params[0].grad, gradients)
    else:
        gradients, targets = [], []
        for parameter, master in zip(model_params, master_params):
            if parameter.grad is None:
                master.grad = None
                continue
            if master.grad is None:
                master.grad = torch.empty_like(master)
            gradients.append(parameter.grad)
            targets.append(master.grad)
    with torch.no_grad():
        foreach.copy_(targets, gradients)


def master_params_to_model_params(
    model_params: Any, master_params: Any, flat_master: bool = False
) -> None:
    """Copy the masters' values to the model."""
    targets = list(model_params)
    with torch.no_grad():
        sources = foreach.unflatten(master_params[0], targets) if flat_master else master_params
        foreach.copy_(targets, list(sources))


def to_python_float(t: Any) -> Any:
    """Return the one number in a tensor or a sequence."""
    return t.item() if hasattr(t, "item") else t[0]


def zero_gradients(parameters: List[Tensor], to_none: bool) -> None:
    """Drop the parameters' gradients, or fill them with zeros."""
    for parameter in parameters:
        if to_none or parameter.grad is None:
            parameter.grad = None
        else:
            parameter.grad = parameter.grad.detach().zero_()


class OptimizerWrapper:
    """Each ``FP16_Optimizer`` shows the groups and the state of the optimizer inside it."""

    optimizer: Any

    @property
    def param_groups(self) -> Any:
        """Return the inner optimizer's groups, which hold the float32 copies."""
        return self.optimizer.param_groups

    @param_groups.setter
    def param_groups(self, groups: Any) -> None:
        self.optimizer.param_groups = groups

    @property
    def state(self) -> Any:
        """Return the inner optimizer's state."""
        return self.optimizer.state

    @state.setter
    def state(self, state: Any) -> None:
        self.optimizer.state = state
