"""dist-guard: give ``torch.distributed`` its names on a build that has none of them.

Scripts call ``is_initialized`` without asking ``is_available`` (NVIDIA/apex#620, #429).
"""

import enum
import sys
from typing import Any, Dict, NoReturn

import torch

from ..core.callsite import TORCH, who_asks
from ..core.findings import RAISED, SUPPLIED, Finding, as_error, deliver
from ..core.ledger import Ledger
from ..core.patch import NotNeeded

_NEED_A_GROUP = """
    init_process_group destroy_process_group new_group get_backend get_rank get_world_size
    get_global_rank get_group_rank get_process_group_ranks barrier monitored_barrier
    broadcast broadcast_object_list all_reduce all_reduce_coalesced reduce reduce_scatter
    reduce_scatter_tensor _reduce_scatter_base all_gather all_gather_object all_gather_into_tensor
    _all_gather_base gather gather_object scatter scatter_object_list all_to_all all_to_all_single
    send recv isend irecv batch_isend_irecv
""".split()
_CLASSES = ["ProcessGroup", "Store", "FileStore", "TCPStore", "PrefixStore", "Work", "P2POp"]
_ANSWER_NO = """
    is_initialized is_gloo_available is_nccl_available is_mpi_available is_ucc_available
    is_backend_available is_torchelastic_launched
""".split()


class NoDistributedSupport(RuntimeError, AttributeError):
    """Also what the missing name would have raised, for scripts that catch that."""


def _no_support(name: str, outcome: str) -> Finding:
    cause = (
        f"The script called torch.distributed.{name}, but this build of torch"
        f" ({torch.__version__}, {sys.platform}) has no distributed support."
    )
    fix = "Check torch.distributed.is_available() first, or install a build that has it."
    return Finding.here("dist-guard", "no-distributed-build", cause, fix, outcome)


def _refusing(name: str) -> Any:
    def placeholder(*args: Any, **kwargs: Any) -> NoReturn:
        raise as_error(_no_support(name, RAISED), NoDistributedSupport)

    placeholder.__name__ = placeholder.__qualname__ = name
    return placeholder


def _answering_no(name: str) -> Any:
    def placeholder(*args: Any) -> bool:
        asker = sys._getframe(1)
        probed = name in asker.f_code.co_consts  # as in hasattr(dist, "is_initialized")
        if not probed and who_asks(asker) != TORCH:
            deliver(_no_support(name, SUPPLIED), once_for=name)
        return False

    placeholder.__name__ = placeholder.__qualname__ = name
    return placeholder


class ReduceOp(enum.Enum):
    SUM, AVG, PRODUCT, MIN, MAX, BAND, BOR, BXOR = range(8)


class Backend(str):
    GLOO, NCCL, MPI, UCC, UNDEFINED = "gloo", "nccl", "mpi", "ucc", "undefined"


class GroupMember:
    WORLD = None
    NON_GROUP_MEMBER = -100


def _placeholders() -> Dict[str, Any]:
    names: Dict[str, Any] = {name: _refusing(name) for name in _NEED_A_GROUP}
    names.update({name: type(name, (), {"__init__": _refusing(name)}) for name in _CLASSES})
    names.update({name: _answering_no(name) for name in _ANSWER_NO})
    names.update(ReduceOp=ReduceOp, reduce_op=ReduceOp, Backend=Backend)
    names.update(GroupMember=GroupMember, group=GroupMember)
    return names


def fill_in_distributed(_: Any, ledger: Ledger) -> None:
    """Add each missing name to ``torch.distributed``."""
    for name, value in _placeholders().items():
        if not hasattr(torch.distributed, name):
            ledger.set(torch.distributed, name, value)


class _IsDistributedNow:
    def __bool__(self) -> bool:
        dist = torch.distributed
        return dist.is_available() and dist.is_initialized() and dist.get_world_size() > 1


def ask_at_call_time(amp_state: Any, ledger: Ledger) -> None:
    """Replace the flag that apex, until November 2019, set from WORLD_SIZE while importing."""
    if not isinstance(getattr(amp_state, "distributed", None), bool):
        raise NotNeeded("this apex asks torch whether it is distributed")
    ledger.set(amp_state, "distributed", _IsDistributedNow())
