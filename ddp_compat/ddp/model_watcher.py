"""Tells what has changed in a model since its reducer was built.

Only the reducer's parameters are held, as the reducer holds them too. The others are *outside*,
and are known by name.
"""

import weakref
from typing import Any, Callable, Dict, Iterable, List, NamedTuple, Optional, Sequence, Set

import torch
from torch import Tensor, nn

from ..torch_api import ddp, modules
from . import optimizers
from .changes import Changes, Entry, ids, parameters
from .snapshot import ModelSnapshot, requires_grad


class Place(NamedTuple):
    """Where an outside parameter is."""

    layer: Callable[[], Any]  # a weak reference
    attribute: str
    is_new: bool  # so its first values are each rank's own

    def parameter(self) -> Optional[Tensor]:
        """Return what is there now."""
        layer = self.layer()
        return None if layer is None else dict(modules.named_own(layer)).get(self.attribute)


class ModelWatcher:
    """Owns what we know of one wrapper's parameters."""

    def __init__(self, wrapper: Any, sends_buffers: bool) -> None:
        self._sends_buffers = sends_buffers
        self._ignored = set(map(id, ddp.ignored_parameters(wrapper)))  # under any later name
        self._shared_layers = weakref.WeakValueDictionary(
            {id(layer): layer for layer in wrapper.module.modules()}
        )
        named = [pair for pair in wrapper.module.named_parameters() if modules.has_values(pair[1])]
        named = [pair for pair in named if id(pair[1]) not in self._ignored]
        self._shared_names = {name for name, _ in named}
        self.start_from(wrapper, [Entry.of(name, p) for name, p in named if p.requires_grad])

    def start_from(self, wrapper: Any, reduced: List[Entry]) -> None:
        """Take the model as it is now, with a reducer that was built on these parameters."""
        self.reduced = reduced
        self.parameters = parameters(reduced)
        self.by_id = dict(zip(ids(reduced), reduced))
        self._allows_frozen = any(entry.taken_in for entry in reduced)  # its reducer is held
        self._cast: List[Entry] = []
        self._survey(wrapper)

    @property
    def device(self) -> torch.device:
        """Where the reducer's first parameter is now."""
        return self.parameters[0].device

    def _survey(self, wrapper: Any) -> None:
        model = wrapper.module
        self._snapshot = ModelSnapshot(wrapper, self.by_id)
        present = set(map(id, model.parameters()))
        self._ignored &= present
        self.removed = [entry for key, entry in self.by_id.items() if key not in present]
        # A wrapper that is attached later takes care of its own parameters.
        others = ddp.ignored_parameters(wrapper) + ddp.parameters_of_inner_wrappers(wrapper)
        seen = {*self._ignored, *self.by_id, *map(id, others)}
        gone = {entry.name for entry in self.removed}
        layers = dict(model.named_modules())
        paths = {name.rpartition(".")[0] for name in gone} & layers.keys()
        renewed = tuple(path + "." for path in paths if not self._is_shared(layers[path]))
        self._outside: Dict[str, Place] = {}
        self._replacing: List[str] = []
        self._trainable: List[str] = []
        self._layers = {
            id(p): weakref.ref(m) for m in layers.values() for p in modules.own_parameters(m)
        }
        for path, layer in layers.items():
            for attribute, tensor in modules.named_own(layer):
                name = f"{path}.{attribute}".lstrip(".")
                if id(tensor) not in seen and tensor.is_leaf:
                    seen.add(id(tensor))
                    replaces = name in gone or name.startswith(renewed)
                    is_new = replaces or not self._is_shared(layer)
                    self._outside[name] = Place(weakref.ref(layer), attribute, is_new)
                    self._replacing += [name] * replaces
                    self._trainable += [name] * tensor.requires_grad

    def _is_shared(self, layer: nn.Module) -> bool:
        return id(layer) in self._shared_layers

    def includes(self, layer: nn.Module) -> bool:
        """Return whether the layer is in the model, or shares a parameter with the reducer."""
        shared = any(id(p) in self.by_id for p in modules.own_parameters(layer))
        return shared or self._snapshot.includes(layer)

    def layer_of(self, parameter: Tensor) -> Optional[nn.Module]:
        """Return a layer of the model that had this parameter at the latest refresh."""
        return self._layers[id(parameter)]() if id(parameter) in self._layers else None

    def parameter(self, name: str) -> Tensor:
        """Return the parameter that we know by this name."""
        return {**self.outside([name]), **{e.name: e.parameter for e in self.reduced}}[name]

    def refresh(self, wrapper: Any) -> None:
        """Catch up with layers and parameters that were added, removed or unfrozen."""
        if not self._snapshot.is_current() and not modules.parameters_are_substituted():
            self._survey(wrapper)

    def note_casts(self) -> bool:
        """Return whether casts have left any of the reducer's parameters changed."""
        self._cast = list(filter(Entry.was_cast, self.reduced))
        return bool(self._cast)

    def changes(self, wrapper: Any, used: Set[str], with_frozen: bool) -> Optional[Changes]:
        """Return what the reducer cannot serve, given the names that forward passes have used."""
        with_frozen = bool(with_frozen or self._cast or self.removed) and not self._allows_frozen
        any_frozen = with_frozen and not all(map(requires_grad, self.parameters))
        if not (self._cast or self.removed or any_frozen or used):
            return None
        gone = set(ids(self.removed))
        kept = [entry for entry in self.reduced if id(entry.parameter) not in gone]
        changes = Changes(
            cast=[entry for entry in self._cast if id(entry.parameter) not in gone],
            frozen=[entry for entry in kept if any_frozen and not entry.parameter.requires_grad],
            removed=self.removed,
            added=[name for name in self._trainable if name in used],
        )
        if self.removed and changes.breaks_the_reducer(wrapper):
            added = [name for name in changes.added if name not in self._replacing]
            changes = changes._replace(replacing=self._replacing, added=added)
        arriving = self.outside([*changes.replacing, *changes.added]).values()
        if not any(map(requires_grad, [*parameters(kept), *arriving])):
            return None  # wholly frozen, as a GAN's critic is: the reducer just sits this step out
        matters = changes.waits_for_reduction() or changes.breaks_the_reducer(wrapper)
        return changes if matters else None

    def outside(self, names: Optional[Iterable[str]] = None) -> Dict[str, Tensor]:
        """Return these outside parameters, or all, but for those that have no values yet."""
        wanted = self._outside if names is None else filter(self._outside.__contains__, names)
        found = ((name, self._outside[name].parameter()) for name in wanted)
        return {name: p for name, p in found if p is not None and modules.has_values(p)}

    def candidates(self) -> Dict[str, Place]:
        """Return the outside parameters that will be updated, unlike those of a loss network."""
        if not self._trainable:
            return {}
        held = optimizers.ids_held()
        updated_by_hand = held.isdisjoint(self.by_id)
        return {
            name: self._outside[name]
            for name in self._trainable
            if updated_by_hand
            or name in self._replacing
            or id(self._outside[name].parameter()) in held
        }

    def frozen_and_shared(self) -> Dict[str, Tensor]:
        """Return the frozen parameters that stand where the wrap made every rank's the same."""
        shared = self.outside(name for name in self._outside if name in self._shared_names)
        return {
            name: parameter for name, parameter in shared.items() if not parameter.requires_grad
        }

    def shared_buffers(self, wrapper: Any) -> Dict[str, Tensor]:
        """Return the wrapper's buffers, without those of layers that are the script's own."""
        shared = {id(b) for m in self._shared_layers.values() for b in modules.own_buffers(m)}
        return {name: b for name, b in ddp.named_buffers(wrapper).items() if id(b) in shared}

    def buffers_of_a_wrap(self, wrapper: Any) -> Dict[str, Tensor]:
        """Return those of them that a fresh wrap would take from rank 0."""
        return self.shared_buffers(wrapper) if self._sends_buffers else {}

    def share_layers_of(self, wrapper: Any, arriving: Dict[str, Tensor]) -> None:
        """Note that these parameters are now every rank's, with the new layers that hold them."""
        self._shared_names.update(arriving)
        chosen = set(map(id, arriving.values()))
        for layer in wrapper.module.modules():
            if not self._is_shared(layer) and not chosen.isdisjoint(map(id, layer.parameters())):
                self._shared_layers.update({id(part): part for part in layer.modules()})

    def reduced_after(self, wrapper: Any, changes: Changes, added: Sequence[str]) -> List[Entry]:
        """Return the parameters for a new reducer, in the model's order."""
        # Where a step may do without them, keeping frozen ones saves a re-wrap when they thaw.
        drops_frozen = not (added or wrapper.find_unused_parameters)
        dropped = set(ids(changes.frozen if drops_frozen else ()))
        # A static graph may do without any, and is given up once parameters are taken in.
        static = bool(added) and ddp.has_static_graph(wrapper)
        taken_in = {
            key: e.taken_in or static for key, e in self.by_id.items() if key not in dropped
        }
        for name, parameter in self.outside([*changes.replacing, *added]).items():
            if parameter.requires_grad:
                taken_in[id(parameter)] = static or name in added
        named = wrapper.module.named_parameters()
        return [Entry.of(name, p, taken_in[id(p)]) for name, p in named if id(p) in taken_in]
