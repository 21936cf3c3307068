"""Data parallelism, as in ``apex.parallel``."""

from torch.distributed import ReduceOp

from . import optimized_sync_batchnorm
from .distributed import DistributedDataParallel, Reducer
from .LARC import LARC
from .sync_batchnorm import SyncBatchNorm, convert_syncbn_model, create_syncbn_process_group

__all__ = [
    "LARC",
    "DistributedDataParallel",
    "ReduceOp",
    "Reducer",
    "SyncBatchNorm",
    "convert_syncbn_model",
    "create_syncbn_process_group",
    "optimized_sync_batchnorm",
]
