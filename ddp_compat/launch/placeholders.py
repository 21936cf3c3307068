"""``torch.distributed``'s names, for a build that has none of them."""

import enum
import sys
from typing import Any, Dict, NoReturn

import torch

from ..core.callsite import user_line
from ..core.messages import tagged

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


def _refuse(name: str) -> NoReturn:
    raise NoDistributedSupport(
        tagged(
            "dist-guard",
            f"{user_line()} called torch.distributed.{name}, but this build of torch"
            f" ({torch.__version__}, {sys.platform}) has no distributed support. Check"
            " torch.distributed.is_available() first, or install a build that has it.",
        )
    )


def _refusing(name: str) -> Any:
    def placeholder(*args: Any, **kwargs: Any) -> NoReturn:
        _refuse(name)

    placeholder.__name__ = placeholder.__qualname__ = name
    return placeholder


def _no(*args: Any) -> bool:
    return False


class ReduceOp(enum.Enum):
    SUM, AVG, PRODUCT, MIN, MAX, BAND, BOR, BXOR = range(8)


class Backend(str):
    GLOO, NCCL, MPI, UCC, UNDEFINED = "gloo", "nccl", "mpi", "ucc", "undefined"


class GroupMember:
    WORLD = None
    NON_GROUP_MEMBER = -100


def placeholders() -> Dict[str, Any]:
    names: Dict[str, Any] = {name: _refusing(name) for name in _NEED_A_GROUP}
    names.update({name: type(name, (), {"__init__": _refusing(name)}) for name in _CLASSES})
    names.update(dict.fromkeys(_ANSWER_NO, _no))
    names.update(ReduceOp=ReduceOp, reduce_op=ReduceOp, Backend=Backend)
    names.update(GroupMember=GroupMember, group=GroupMember)
    return names
