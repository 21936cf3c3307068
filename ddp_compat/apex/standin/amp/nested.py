"""Cast the tensors inside arguments and results."""

import collections.abc
import copy
from typing import Any, Callable

import torch


def map_floats(function: Callable[[Any], Any], value: Any, batches: bool = False) -> Any:
    """Map each floating-point tensor, and with ``batches`` each object that has a ``to``."""
    if isinstance(value, torch.Tensor):
        return function(value) if value.is_floating_point() else value
    if isinstance(value, collections.abc.Mapping):
        # A copy keeps the type, and with it attribute access as in transformers' outputs.
        mapped = copy.copy(value) if isinstance(value, dict) else {}
        for key, item in value.items():
            mapped[key] = map_floats(function, item, batches)
        return mapped
    if batches and hasattr(value, "to") and not isinstance(value, (type, torch.nn.Module)):
        return function(value)
    if isinstance(value, (list, tuple)):
        items = [map_floats(function, item, batches) for item in value]
        return getattr(value, "_make", type(value))(items)
    return value
