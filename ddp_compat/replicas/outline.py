"""Notices that a layer or parameter was added, removed or replaced.

This runs on every step, so it never walks the tree. It rereads the modules' own tables, all in one
call: ``gc.get_referents`` lists what dicts hold several times faster than iterating them does.
"""

import gc
import weakref
from operator import is_
from typing import Any, List

from torch import nn

from ..internals import modules


class Outline:
    def __init__(self, root: nn.Module) -> None:
        layers = list(root.modules())
        self._root = id(root)
        self._tables = [modules.parameter_table(layer) for layer in layers]
        self._tables += [table for table in map(modules.child_table, layers) if not table]
        self._contents = gc.get_referents(*self._tables)
        # A layer may refer to the trainer, and so to the wrapper, so layers are known only by id.
        # An id can be reused once its layer is freed, so that counts as a change.
        self._freed: List[Any] = []
        self._layers = {id(layer): weakref.ref(layer, self._freed.append) for layer in layers}
        self._parents = [weakref.ref(layer) for layer in layers if modules.child_table(layer)]
        self._children = self._read_children()

    def _read_children(self) -> List[int]:
        tables = [modules.child_table(parent()) for parent in self._parents]
        return list(map(id, gc.get_referents(*tables)))

    def includes(self, layer: nn.Module) -> bool:
        return id(layer) in self._layers and self._layers[id(layer)]() is layer

    def matches(self, root: nn.Module) -> bool:
        if self._freed or id(root) != self._root or self._read_children() != self._children:
            return False
        contents = gc.get_referents(*self._tables)
        return len(contents) == len(self._contents) and all(map(is_, contents, self._contents))
