"""Notice that a layer or a parameter was added, removed or replaced.

This runs on every step, so it never walks the tree. It holds the modules' own tables against
copies, in one comparison that does not so much as touch an entry that is unchanged.
"""

import weakref
from typing import Any, Dict, List, Optional, Tuple

from torch import nn

from ..torch_api import modules

_EMPTY: Dict[str, Any] = {}
_live: "weakref.WeakSet[ModelSnapshot]" = weakref.WeakSet()


class ModelSnapshot:
    """This holds the layers and parameters that a model had at one moment."""

    def __init__(self, model: nn.Module) -> None:
        layers = list(model.modules())
        self._layers = {id(layer): weakref.ref(layer) for layer in layers}
        found = [*map(modules.parameter_table, layers), *map(modules.child_table, layers)]
        tables = [table for table in found if isinstance(table, dict)]  # TorchScript's are fixed
        copies = [dict(table) if table else _EMPTY for table in tables]
        self._tables: Optional[Tuple[List[Any], List[Any]]] = (tables, copies)
        # Only these can compare equal to another tensor; larger ones raise.
        self._scalars = [
            (table, name, parameter)
            for table in map(modules.parameter_table, layers)
            if isinstance(table, dict)
            for name, parameter in table.items()
            if parameter is not None and modules.has_values(parameter) and parameter.numel() == 1
        ]
        _live.add(self)

    def includes(self, layer: nn.Module) -> bool:
        """Return whether the layer was part of the model."""
        return id(layer) in self._layers and self._layers[id(layer)]() is layer

    def is_current(self) -> bool:
        """Return whether the model is known to have the same layers and parameters now."""
        tables = self._tables
        try:
            if tables is None or tables[0] != tables[1]:
                return False
        except Exception:
            return False
        return not self._scalars or all(table[name] is held for table, name, held in self._scalars)


def release_before_collection(phase: str, details: Dict[str, int]) -> None:
    """Drop the tables, from ``gc.callbacks``: a layer may refer to its trainer, and its wrapper."""
    if details["generation"] == 2 and phase == "start":
        for snapshot in list(_live):
            snapshot._tables = None
