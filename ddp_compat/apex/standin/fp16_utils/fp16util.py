"""Casting a network, and keeping float32 masters of its weights."""

from typing import Any, List, Tuple

import torch
from torch import Tensor, nn

from ddp_compat.torch_api import foreach, modules

clip_grad_norm = nn.utils.clip_grad_norm_


class tofp16(nn.Module):
    def forward(self, input: Tensor) -> Tensor:
        return input.half()


class FP16Model(nn.Module):
    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = convert_network(network, torch.float16)

    def forward(self, *inputs: Tensor) -> Any:
        return self.network(*[tensor.half() for tensor in inputs])


def _stays_float32(layer: nn.Module) -> bool:
    return isinstance(layer, modules.BatchNorm) and layer.affine


def BN_convert_float(module: nn.Module) -> nn.Module:
    for layer in filter(_stays_float32, module.modules()):
        layer.float()
    return module


def network_to_half(network: nn.Module) -> nn.Module:
    network.half()
    return nn.Sequential(tofp16(), BN_convert_float(network))


def convert_module(module: nn.Module, dtype: torch.dtype) -> None:
    """Its own tensors only, not its children's."""
    parameters = modules.own_parameters(module)
    gradients = [parameter.grad for parameter in parameters if parameter.grad is not None]
    for tensor in parameters + gradients + modules.own_buffers(module):
        if tensor.is_floating_point():
            tensor.data = tensor.data.to(dtype)


def convert_network(network: nn.Module, dtype: torch.dtype) -> nn.Module:
    for layer in network.modules():
        if not _stays_float32(layer):
            convert_module(layer, dtype)
        if isinstance(layer, nn.RNNBase):
            layer.flatten_parameters()
    return network


def prep_param_lists(model: nn.Module, flat_master: bool = False) -> Tuple[List[Any], List[Any]]:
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
    targets = list(model_params)
    with torch.no_grad():
        sources = foreach.unflatten(master_params[0], targets) if flat_master else master_params
        foreach.copy_(targets, list(sources))


def to_python_float(t: Any) -> Any:
    return t.item() if hasattr(t, "item") else t[0]
