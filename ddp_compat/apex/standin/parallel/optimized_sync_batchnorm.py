"""Scripts import ``SyncBatchNorm`` from here too, where apex keeps its compiled one."""

from .sync_batchnorm import SyncBatchNorm

__all__ = ["SyncBatchNorm"]
