"""The live replicas, and which patches are using them."""

import weakref
from typing import TYPE_CHECKING, Any, Dict, List, Optional, Set

if TYPE_CHECKING:
    from .replica import Replica

patches: Set[str] = set()
# By the wrapper's id, oldest first: the same order on all ranks.
replicas: "Dict[int, Replica]" = {}
_optimizers: "weakref.WeakValueDictionary[int, Any]" = weakref.WeakValueDictionary()
steps_finished = 0  # by this process, with whichever wrappers


def replica_of(wrapper: Any) -> "Optional[Replica]":
    return replicas.get(id(wrapper))


def replica_with(reducer: Any) -> "Optional[Replica]":
    key = id(reducer)
    for replica in list(replicas.values()):
        if replica.reducer_id == key:
            return replica
    return None


def add_optimizer(optimizer: Any) -> None:
    _optimizers[id(optimizer)] = optimizer


def optimizers() -> List[Any]:
    """Oldest first."""
    return [found for found in list(_optimizers.values()) if hasattr(found, "param_groups")]


def optimized() -> Set[int]:
    """The ids of the parameters that some optimizer holds."""
    held: Set[int] = set()
    for optimizer in optimizers():
        held.update(id(tensor) for group in optimizer.param_groups for tensor in group["params"])
        # Under amp's O2 it holds copies in their place.
        held.update(map(id, getattr(getattr(optimizer, "_amp_stash", None), "all_fp16_params", ())))
    return held
