"""These functions know the inside of ``nn.Module``."""

import sys
from operator import attrgetter
from typing import Any, List, Tuple

import torch
from torch import Tensor, nn

from ..core.callsite import module_of, stack

Types = List[Tuple[torch.dtype, torch.device]]

CAST_METHOD = "_apply"  # behind half, float, to, type, cpu, cuda and the rest

BatchNorm = nn.modules.batchnorm._BatchNorm

_Lazy: Any = getattr(nn.parameter, "UninitializedParameter", ())
_SUBSTITUTING = ("torch.nn.utils.stateless", "torch.nn.utils._stateless")

parameter_table = attrgetter("_parameters")
child_table = attrgetter("_modules")


def own_parameters(module: nn.Module) -> List[Tensor]:
    """Return the module's parameters, without its children's."""
    return [tensor for tensor in module._parameters.values() if tensor is not None]


def own_buffers(module: nn.Module) -> List[Tensor]:
    """Return the module's buffers, without its children's."""
    return [tensor for tensor in module._buffers.values() if tensor is not None]


def types_in(module: nn.Module) -> Types:
    """Return the dtype and device of each of the module's own tensors."""
    return [(t.dtype, t.device) for t in own_parameters(module) + own_buffers(module)]


def has_values(tensor: Tensor) -> bool:
    """Return False for the parameter of a lazy layer that has not run, and for a meta tensor."""
    return not isinstance(tensor, _Lazy) and not getattr(tensor, "is_meta", False)


def parameters_are_substituted() -> bool:
    """Return whether ``functional_call`` has put other tensors in a model for this one call."""
    return any(module_of(frame) in _SUBSTITUTING for frame in stack(sys._getframe()))


def fused_sync_batch_norm(*arguments: Any) -> Tensor:
    """Run the kernels that torch has for a GPU."""
    from torch.nn.modules._functions import SyncBatchNorm

    result: Tensor = SyncBatchNorm.apply(*arguments)
    return result
