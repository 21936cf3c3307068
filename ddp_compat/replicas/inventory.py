"""What a reducer was built on, and how the model has come to differ from that."""

import weakref
from itertools import chain
from operator import attrgetter
from typing import Any, Dict, List, NamedTuple, Optional

import torch
from torch import Tensor, nn

from ..internals import ddp, modules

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

    def dropped(self) -> List[Entry]:
        return self.frozen + self.removed


class _Outline:
    """Notices that a layer or parameter was added, removed or replaced.

    It runs on every step, so it reads the modules' own tables through live views and never walks
    the tree. Layers are held weakly: one may refer to the trainer, and so to the wrapper.
    """

    def __init__(self, root: nn.Module) -> None:
        layers = list(root.modules())
        self._parents = [weakref.ref(layer) for layer in layers if modules.child_table(layer)]
        self._childless = [table for table in map(modules.child_table, layers) if not table]
        self._parameter_views = [modules.parameter_table(layer).values() for layer in layers]
        # An id can be reused once its object is freed, so hold one kind and watch the other.
        self._parameters = list(chain.from_iterable(self._parameter_views))
        self._freed: List[Any] = []
        self._layers = {id(layer): weakref.ref(layer, self._freed.append) for layer in layers}
        self._identities = self._read(root)

    def _read(self, root: nn.Module) -> List[int]:
        children = [modules.child_table(parent()).values() for parent in self._parents]
        return list(map(id, chain([root], *children, *self._parameter_views)))

    def includes(self, layer: nn.Module) -> bool:
        return id(layer) in self._layers and self._layers[id(layer)]() is layer

    def matches(self, root: nn.Module) -> bool:
        return not self._freed and not any(self._childless) and self._read(root) == self._identities


class Inventory:
    def __init__(self, wrapper: Any, trained: Optional[List[Tensor]] = None) -> None:
        self._survey(wrapper)
        chosen = set(
            map(id, filter(_requires_grad, self._parameters) if trained is None else trained)
        )
        self.trained: Dict[int, Entry] = {
            id(tensor): _entry(name, tensor) for name, tensor in self._named if id(tensor) in chosen
        }
        self.first = next(iter(self.trained.values()))
        self._flags: List[bool] = []
        self._changes: Optional[Changes] = None
        self._cut = False

    def _survey(self, wrapper: Any) -> None:
        self._outline = _Outline(wrapper.module)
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

    def note_cast(self, beyond_relay: bool = False) -> None:
        """``beyond_relay``: accumulators were lost unseen, so even a round trip is a change."""
        self._flags = []
        self._cut = self._cut or beyond_relay

    def changes(self, wrapper: Any) -> Optional[Changes]:
        if not self._outline.matches(wrapper.module):
            self._survey(wrapper)
            self._flags = []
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
        )
        if changes.cast or changes.added or (changes.dropped() and not ddp.allows_unused(wrapper)):
            return changes
        return changes if changes.dropped() and ddp.has_static_graph(wrapper) else None


def was_cast(entry: Entry) -> bool:
    return entry.parameter.dtype != entry.dtype or entry.parameter.device != entry.device
