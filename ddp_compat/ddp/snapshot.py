"""Notices that a layer or a parameter was added, removed, replaced or unfrozen.

It runs on every step, so it never walks the tree. It holds ids and weak references to layers, so
that whatever the script deletes is freed at once. A weak reference to a tensor would make
``torch.utils.swap_tensors`` refuse it.
"""

import weakref
from itertools import chain, compress
from operator import attrgetter
from typing import Any, Container, List

from torch import Tensor, nn

from ..torch_api import modules

requires_grad = attrgetter("requires_grad")


class ModelSnapshot:
    """The layers and parameters that a model had at one moment."""

    def __init__(self, model: nn.Module, reduced: Container[int]) -> None:
        layers = list(model.modules())
        # Most layers are leaves, and reaching each on every step would be slow. So
        # their own tables are held, until any layer is freed.
        views: List[Any] = []
        self._layers = {id(m): weakref.ref(m, lambda _: views.clear()) for m in layers}
        self._branches = [self._layers[id(m)] for m in layers if not modules.is_leaf(m)]
        views += modules.views_of(list(filter(modules.is_leaf, layers))) or [()]
        self._views = views
        contents = self._contents()
        self._ids = list(map(id, contents))
        self._is_outside = [isinstance(t, Tensor) and id(t) not in reduced for t in contents]
        self._any_outside = any(self._is_outside)
        self._flags = self._flags_in(contents)

    def includes(self, layer: nn.Module) -> bool:
        """Return whether the layer was part of the model."""
        return id(layer) in self._layers and self._layers[id(layer)]() is layer

    def is_current(self) -> bool:
        """Return whether the model is the same, but for flags of the reducer's own parameters."""
        if not self._views:
            return False
        contents = self._contents()
        return list(map(id, contents)) == self._ids and self._flags_in(contents) == self._flags

    def _contents(self) -> List[Any]:
        branches = modules.views_of([reference() for reference in self._branches])
        return list(chain.from_iterable(filter(None, branches + self._views)))

    def _flags_in(self, contents: List[Any]) -> List[bool]:
        outside = compress(contents, self._is_outside) if self._any_outside else ()
        return list(map(requires_grad, outside))
