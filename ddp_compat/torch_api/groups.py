"""Process groups and their stores."""

import datetime
from typing import Any, List, Optional

import torch.distributed as dist

from ..core.arguments import Call
from ..core.ledger import Ledger


def c10d() -> Any:
    """The module that defines what ``torch.distributed`` exports."""
    return dist.distributed_c10d


def wrap_function(ledger: Ledger, name: str, around: Call) -> None:
    """Wrap a function of ``torch.distributed``, both there and where it is defined."""
    ledger.wrap(dist, name, around, also_in=[c10d()])


def default_group() -> Any:
    return c10d()._get_default_group()


def default_store() -> Any:
    """None without a group, and under MPI. Do not keep it: it would keep its port or its file."""
    if not dist.is_initialized() or str(dist.get_backend()) == "mpi":
        return None
    return c10d()._pg_map[default_group()][1]


def global_ranks(group: Any) -> Optional[List[int]]:
    """In the group's own order. None for a group that torch.distributed did not make."""
    table = c10d()._pg_group_ranks.get(group)
    return sorted(table, key=table.get) if table else None


def collectives_issued(group: Any) -> Optional[int]:
    """None where the release or the back end does not count them."""
    try:
        return int(group._get_sequence_number_for_group())
    except (AttributeError, RuntimeError):
        return None


def join_manager() -> Any:
    """The class behind ``with ddp.join()``, or None while that was a plain generator."""
    from torch.nn.parallel import distributed

    return getattr(distributed, "Join", None) or getattr(distributed, "_Join", None)


def connect(host: str, port: int, timeout: datetime.timedelta) -> Any:
    """A further client of a TCP store that is already running."""
    client: Any = dist.TCPStore
    try:
        return client(host, port, 1, False, timeout)
    except TypeError:  # the oldest releases take no timeout
        return client(host, port, 1, False)
