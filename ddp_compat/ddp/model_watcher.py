"""Tell what has changed in a model since its reducer was built.

A parameter is the same one if it is the same object, whatever it has come to be called.
"""

from operator import attrgetter
from typing import Any, Dict, List, Optional
from weakref import WeakValueDictionary

from torch import Tensor, nn

from ..torch_api import ddp, modules
from .changes import Changes, Entry, ids
from .snapshot import ModelSnapshot

_requires_grad = attrgetter("requires_grad")


class ModelWatcher:
    """This owns what we know of one wrapper's parameters."""

    def __init__(self, wrapper: Any) -> None:
        self._ignored = {id(p): p for p in ddp.ignored_parameters(wrapper)}
        self._set_aside: Dict[int, Tensor] = {}  # added, but not by every rank alike
        self.trained: Dict[int, Entry] = {}  # the reducer's parameters, by id
        self._survey(wrapper)
        self.start_from(wrapper, list(filter(_requires_grad, self.parameters)))

    def start_from(self, wrapper: Any, trained: List[Tensor]) -> None:
        """Take the model as it is now, with a reducer that was built on ``trained``."""
        names = {id(parameter): name for name, parameter in wrapper.module.named_parameters()}
        self.trained = {id(p): Entry.of(names[id(p)], p) for p in trained}
        self.trained_parameters = trained
        self.first = self.trained[id(trained[0])]
        self._lost_accumulators = False
        self._accepted: Any = None  # changes that the ranks did not agree to repair
        self._changes: Optional[Changes] = None
        self._survey(wrapper)
        self._layers_at_wrap = WeakValueDictionary({id(m): m for m in wrapper.module.modules()})

    def _survey(self, wrapper: Any) -> None:
        self._snapshot = ModelSnapshot(wrapper)
        others = ddp.ignored_parameters(wrapper)
        if self.trained:  # a wrapper that is attached later takes care of its own parameters
            others += ddp.parameters_of_inner_wrappers(wrapper)
        excluded = {*self._ignored, *self._set_aside, *map(id, others)}.difference(self.trained)
        named = [pair for pair in wrapper.module.named_parameters() if id(pair[1]) not in excluded]
        self._lazy = [tensor for _, tensor in named if not modules.has_values(tensor)]
        self._named = [pair for pair in named if modules.has_values(pair[1]) and pair[1].is_leaf]
        self.parameters = [tensor for _, tensor in self._named]
        self.untrained = [tensor for tensor in self.parameters if id(tensor) not in self.trained]
        self._flags: List[bool] = []  # requires_grad of each, when they were last compared

    def includes(self, layer: nn.Module) -> bool:
        """Return whether the layer is in the model, or shares a trained parameter with it."""
        shared = any(id(p) in self.trained for p in modules.own_parameters(layer))
        return shared or self._snapshot.includes(layer)

    def may_have_changed(self) -> bool:
        """Return False, quickly, if no parameter was cast, added, removed or unfrozen."""
        return bool(
            self.first.parameter.dtype is not self.first.dtype
            or not self._is_current()
            or (self.untrained and any(map(_requires_grad, self.untrained)))
        )

    def has_frozen(self) -> bool:
        """Return whether any of the reducer's parameters is frozen. This is quick."""
        return not all(map(_requires_grad, self.trained_parameters))

    def _is_current(self) -> bool:
        materialised = self._lazy and any(map(modules.has_values, self._lazy))
        return not materialised and self._snapshot.is_current()

    def note_cast(self, lost_accumulators: bool = False) -> None:
        """Compare afresh. If accumulators were lost unseen, even a round trip is a change."""
        self._flags = []
        self._lost_accumulators |= lost_accumulators

    def changes(self, wrapper: Any) -> Optional[Changes]:
        """Return what the reducer cannot serve. It is the same object while that stays so."""
        if not self._is_current():
            if modules.parameters_are_substituted():
                return None
            self._survey(wrapper)
        flags = list(map(_requires_grad, self.parameters))
        if not any(flags):
            return None  # wholly frozen, as a GAN's critic is: the reducer just sits this step out
        if flags != self._flags:
            self._flags, self._changes = flags, self._compare(wrapper)
        return self._changes

    def _compare(self, wrapper: Any) -> Optional[Changes]:
        present = set(map(id, self.parameters))
        kept = [entry for key, entry in self.trained.items() if key in present]
        layers = [m for m in wrapper.module.modules() if id(m) not in self._layers_at_wrap]
        changes = Changes(
            cast=[entry for entry in kept if self._lost_accumulators or entry.was_cast()],
            added=[
                Entry.of(name, tensor)
                for name, tensor in self._named
                if tensor.requires_grad and id(tensor) not in self.trained
            ],
            frozen=[entry for entry in kept if not entry.parameter.requires_grad],
            removed=[entry for key, entry in self.trained.items() if key not in present],
            has_new_layer=any(map(modules.own_parameters, layers)),
        )
        is_new = (ids(changes.cast), ids(changes.dropped())) != self._accepted
        return (
            changes if changes.added or (is_new and changes.breaks_the_reducer(wrapper)) else None
        )

    def set_aside(self, wrapper: Any, changes: Changes) -> None:
        """Stop reporting these changes, which the ranks did not agree to repair."""
        self._set_aside.update((id(entry.parameter), entry.parameter) for entry in changes.added)
        self._accepted = ids(changes.cast), ids(changes.dropped())
        self._survey(wrapper)

    def shapes_set_aside(self, wrapper: Any) -> List[Any]:
        """Return the shapes of the added parameters that were set aside, and are still there."""
        if self._set_aside:
            present = wrapper.module.parameters()
            self._set_aside = {id(p): p for p in present if id(p) in self._set_aside}
        return [tuple(parameter.shape) for parameter in self._set_aside.values()]

    def take_back(self, wrapper: Any) -> None:
        """Report again what was set aside."""
        self._set_aside.clear()
        self._accepted = None
        self._survey(wrapper)

    def to_train(self, wrapper: Any, changes: Optional[Changes]) -> List[Tensor]:
        """Return the parameters for a new reducer, given the changes to repair or None for all."""
        self._survey(wrapper)
        wanted = self.parameters
        if changes is not None:
            chosen = {*self.trained, *ids(changes.added)}
            wanted = [parameter for parameter in wanted if id(parameter) in chosen]
        # Where unused parameters are allowed, keeping frozen ones saves a re-wrap when they thaw.
        kept = self.trained if wrapper.find_unused_parameters else ()
        return [p for p in wanted if p.requires_grad or id(p) in kept]
