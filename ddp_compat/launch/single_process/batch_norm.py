"""With one rank ``SyncBatchNorm`` is ``BatchNorm``, which also works on a CPU."""

from typing import Any

import torch
import torch.distributed as dist

from ...core.arguments import Args, Call, Kwargs
from ...core.ledger import Ledger
from ...torch_api import compiler, one_rank


def apply(ledger: Ledger) -> None:
    """Lift the refusal of a CPU, in the layer and in DDP."""
    ledger.wrap(torch.nn.SyncBatchNorm, "forward", compiler.unless_compiling(_around_forward))
    one_rank.allow_sync_batch_norm_on_cpu(ledger, _is_only_rank)


def _is_only_rank() -> bool:
    return not getattr(dist, "is_initialized", bool)() or dist.get_world_size() == 1


def _around_forward(forward: Call, args: Args, kwargs: Kwargs) -> Any:
    return (one_rank.batch_norm_forward if _is_only_rank() else forward)(*args, **kwargs)
