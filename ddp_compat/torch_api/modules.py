"""The inside of ``nn.Module``."""

from operator import attrgetter
from typing import Any, List

from torch import Tensor, nn

CAST_METHOD = "_apply"  # behind half, float, to, type, cpu, cuda and the rest

BatchNorm = nn.modules.batchnorm._BatchNorm

parameter_table = attrgetter("_parameters")
child_table = attrgetter("_modules")


def own_parameters(module: nn.Module) -> List[Tensor]:
    return [tensor for tensor in module._parameters.values() if tensor is not None]


def own_buffers(module: nn.Module) -> List[Tensor]:
    return [tensor for tensor in module._buffers.values() if tensor is not None]


def fused_sync_batch_norm(*arguments: Any) -> Tensor:
    """torch's kernels for a GPU."""
    from torch.nn.modules._functions import SyncBatchNorm

    result: Tensor = SyncBatchNorm.apply(*arguments)
    return result
