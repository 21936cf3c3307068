"""The places where torch must be told that a process is the only rank."""

import sys
from typing import Any, Callable

import torch
import torch.distributed as dist

from ..core.arguments import Args, Call, Kwargs
from ..core.ledger import Ledger
from . import groups, modules

_DDP = torch.nn.parallel.DistributedDataParallel


def before_default_group_is_used(ledger: Ledger, ensure: Callable[[], None]) -> None:
    """Call ``ensure`` wherever torch is about to complain that there is no default group."""

    def around(original: Call, args: Args, kwargs: Kwargs) -> Any:
        if not dist.is_initialized():
            ensure()
        return original(*args, **kwargs)

    importers = [module for name, module in list(sys.modules.items()) if _is_distributed(name)]
    for name in ("_get_default_group", "_check_default_pg"):  # the second is gone since 1.8
        if hasattr(groups.c10d(), name):
            ledger.wrap(groups.c10d(), name, around, [m for m in importers if name in vars(m)])


def _is_distributed(module_name: str) -> bool:
    return module_name.startswith(("torch.distributed", "torch.nn.parallel"))


def store_in_memory(port: int) -> Any:
    """Return a store for one rank. Windows and the oldest releases have only the TCP one."""
    return (
        dist.HashStore()
        if hasattr(dist, "HashStore")
        else dist.TCPStore("127.0.0.1", port, 1, True)
    )


def batch_norm_forward(layer: Any, *args: Any, **kwargs: Any) -> Any:
    """Run a ``SyncBatchNorm`` as its base class would."""
    return modules.BatchNorm.forward(layer, *args, **kwargs)


def allow_sync_batch_norm_on_cpu(ledger: Ledger, when: Callable[[], bool]) -> None:
    """Skip the step of DDP's constructor that refuses ``SyncBatchNorm`` on a CPU."""

    def around(original: Call, args: Args, kwargs: Kwargs) -> Any:
        return None if when() else original(*args, **kwargs)

    if hasattr(_DDP, "_passing_sync_batchnorm_handle"):
        ledger.wrap(_DDP, "_passing_sync_batchnorm_handle", around)
