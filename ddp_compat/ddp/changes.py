"""These records say how a model differs from what its reducer was built on, and if that matters."""

from typing import Any, Iterable, List, NamedTuple, Optional, Sequence

import torch
from torch import Tensor

from ..torch_api import ddp
from . import optimizers


class Entry(NamedTuple):
    """This is a parameter, with the name, dtype and device that it had when it was recorded."""

    name: str
    parameter: Tensor
    dtype: torch.dtype
    device: torch.device

    @classmethod
    def of(cls, name: str, parameter: Tensor) -> "Entry":
        """Record the parameter as it is now."""
        return cls(name, parameter, parameter.dtype, parameter.device)

    def was_cast(self) -> bool:
        """Return whether the parameter now has another dtype or device."""
        return self.parameter.dtype != self.dtype or self.parameter.device != self.device


def ids(entries: Sequence[Entry]) -> List[int]:
    """Return the ids of the entries' parameters."""
    return [id(entry.parameter) for entry in entries]


class Changes(NamedTuple):
    """These are the parameters that the present reducer cannot serve."""

    cast: List[Entry]
    added: List[Entry]  # or unfrozen
    frozen: List[Entry]
    removed: List[Entry]
    has_new_layer: bool

    def patch(self) -> str:
        """Return the name of the patch that repairs them."""
        return "recast" if self.cast else "regraft"

    def dropped(self) -> List[Entry]:
        """Return the parameters for which the reducer would wait in vain."""
        return self.frozen + self.removed

    def breaks_the_reducer(self, wrapper: Any) -> bool:
        """Return whether stock torch would crash or stop syncing.

        If not, parameters were only added, and they may be meant to be each rank's own.
        """
        return bool(self.cast or (self.dropped() and not wrapper.find_unused_parameters))

    def that_will_train(self, wrapper: Any, trained: Sequence[int]) -> Optional["Changes"]:
        """Leave out added parameters that nothing will update, such as a loss network's."""
        if not self.added:
            return self
        held, broken = optimizers.ids_held(), self.breaks_the_reducer(wrapper)
        updated_by_hand = held.isdisjoint(trained)
        if updated_by_hand or not held.isdisjoint(ids(self.added + self.removed)):
            return self
        if broken:
            return self if self.removed else self._replace(added=[])
        return None

    def cannot_wait(self, wrapper: Any, frozen_at_first_step: Optional[List[int]]) -> bool:
        """Return whether to repair before the forward pass, with less evidence than after it.

        Otherwise a backward pass must first show that this is training and that the change
        matters: one rank may be evaluating alone, or a layer be frozen for a moment.
        """
        every_rank_is_needed = ddp.forward_communicates(wrapper)
        if self.cast:
            moved = any(entry.parameter.device != entry.device for entry in self.cast)
            return every_rank_is_needed or moved or ddp.has_static_graph(wrapper)
        if ddp.has_static_graph(wrapper):
            # It may lack parameters, provided that it has lacked the same ones from its first step.
            return bool(self.added) or frozen_at_first_step not in (None, ids(self.dropped()))
        has_new_parameters = self.added or (self.removed and self.has_new_layer)
        if not has_new_parameters or not (every_rank_is_needed or wrapper.module.training):
            return False
        # New parameters must be rank 0's before they are used.
        replaced = bool(self.removed) and self.breaks_the_reducer(wrapper)
        return replaced or not optimizers.ids_held().isdisjoint(ids(self.added))

    def spoiled(self, wrapper: Any, fired: Iterable[int]) -> bool:
        """Return whether they spoiled a backward pass that reached the ids in ``fired``."""
        arrived = set(fired)
        if self.cast or not arrived.isdisjoint(ids(self.added)):
            return True
        return not arrived.issuperset(ids(self.dropped())) and not ddp.allows_unused(wrapper)
