"""What a reducer was built on, and how the model has come to differ from that."""

import weakref
from operator import attrgetter
from typing import Any, Dict, List, NamedTuple, Optional

import torch
from torch import Tensor, nn

from ..torch_api import ddp, modules
from .outline import Outline

_requires_grad = attrgetter("requires_grad")


class Entry(NamedTuple):
    name: str
    parameter: Tensor
    dtype: torch.dtype
    device: torch.device


def _entry(name: str, parameter: Tensor) -> Entry:
    return Entry(name, parameter, parameter.dtype, parameter.device)


class Changes(NamedTuple):
    """What the present reducer cannot serve. ``cast`` entries give the state before the cast."""

    cast: List[Entry]
    added: List[Entry]
    frozen: List[Entry]
    removed: List[Entry]
    has_new_layer: bool

    def dropped(self) -> List[Entry]:
        return self.frozen + self.removed


class Inventory:
    def __init__(self, wrapper: Any, trained: Optional[List[Tensor]] = None) -> None:
        self._survey(wrapper)
        chosen = set(
            map(id, filter(_requires_grad, self._parameters) if trained is None else trained)
        )
        self.trained: Dict[int, Entry] = {
            id(tensor): _entry(name, tensor) for name, tensor in self._named if id(tensor) in chosen
        }
        self._untrained = [tensor for tensor in self._parameters if id(tensor) not in chosen]
        self._named_at_wrap = self._named
        self._first_layers = weakref.WeakValueDictionary(
            {id(m): m for m in wrapper.module.modules()}
        )
        self.first = next(iter(self.trained.values()))
        self._flags: List[bool] = []
        self._changes: Optional[Changes] = None
        self._cut = self._has_new_layer = False

    def _survey(self, wrapper: Any) -> None:
        self._outline = Outline(wrapper)
        # Plain tensors are stand-ins that functional_call and the like put there for one call.
        self._named = [
            (name, tensor)
            for name, tensor in ddp.named_parameters(wrapper)
            if isinstance(tensor, nn.Parameter) or tensor.is_leaf
        ]
        self._parameters = [tensor for _, tensor in self._named]

    def has_tensors_of(self, layer: nn.Module) -> bool:
        """Or of a layer outside the wrapper that shares a trained parameter with it."""
        shared = any(id(p) in self.trained for p in modules.own_parameters(layer))
        return shared or self._outline.includes(layer)

    def parameters(self) -> List[Tensor]:
        return [entry.parameter for entry in self.trained.values()]

    def under_names_at_wrap(self) -> ddp.Named:
        """As many on every rank, whatever one of them has attached or removed since."""
        present = dict(self._named)
        return [(name, present.get(name, tensor)) for name, tensor in self._named_at_wrap]

    def note_cast(self, beyond_relay: bool = False) -> None:
        """``beyond_relay``: accumulators were lost unseen, so even a round trip is a change."""
        self._flags = []
        self._cut = self._cut or beyond_relay

    def looks_unchanged(self) -> bool:
        """A fraction of the cost of ``changes``, but blind to the freezing of later parameters."""
        first = self.first
        return (
            first.parameter.requires_grad
            and first.parameter.dtype is first.dtype
            and self._outline.is_current()
            and not (self._untrained and any(map(_requires_grad, self._untrained)))
        )

    def changes(self, wrapper: Any) -> Optional[Changes]:
        if not self._outline.is_current():
            self._survey(wrapper)
            self._flags = []
            self._untrained = [p for p in self._parameters if id(p) not in self.trained]
            new = [
                layer for layer in wrapper.module.modules() if id(layer) not in self._first_layers
            ]
            self._has_new_layer = any(map(modules.own_parameters, new))
        flags = list(map(_requires_grad, self._parameters))
        if not any(flags):
            return None  # wholly frozen, as a GAN's critic is: the reducer just sits this step out
        if flags != self._flags:
            self._flags = flags
            self._changes = self._compare(wrapper)
        return self._changes

    def _compare(self, wrapper: Any) -> Optional[Changes]:
        present = set(map(id, self._parameters))
        kept = [entry for key, entry in self.trained.items() if key in present]
        changes = Changes(
            cast=[entry for entry in kept if self._cut or was_cast(entry)],
            added=[
                _entry(name, tensor)
                for name, tensor in self._named
                if tensor.requires_grad and id(tensor) not in self.trained
            ],
            frozen=[entry for entry in kept if not entry.parameter.requires_grad],
            removed=[entry for key, entry in self.trained.items() if key not in present],
            has_new_layer=self._has_new_layer,
        )
        if changes.cast or changes.added or (changes.dropped() and not ddp.allows_unused(wrapper)):
            return changes
        return changes if changes.dropped() and ddp.has_static_graph(wrapper) else None


def was_cast(entry: Entry) -> bool:
    return entry.parameter.dtype != entry.dtype or entry.parameter.device != entry.device
