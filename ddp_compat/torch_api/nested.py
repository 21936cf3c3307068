"""Maps a function over the tensors inside arguments and results."""

import copy
from typing import Any, Callable

import torch


def map_tensors(
    function: Callable[..., Any],
    nested: Any,
    is_leaf: Callable[[Any], bool] = torch.is_tensor,
    always_copy: bool = False,
) -> Any:
    """Apply a function to each leaf in lists, tuples and dictionaries, which keep their types.

    A container in which nothing changed is returned itself, unless ``always_copy`` is set.
    """
    if is_leaf(nested):
        return function(nested)
    if not isinstance(nested, (list, tuple, dict)):
        return nested
    before = list(nested.values() if isinstance(nested, dict) else nested)
    after = [map_tensors(function, item, is_leaf, always_copy) for item in before]
    if not always_copy and all(old is new for old, new in zip(before, after)):
        return nested
    if isinstance(nested, dict):
        changed = copy.copy(nested)
        for key, item in zip(nested, after):
            changed[key] = item
        return changed
    return getattr(nested, "_make", type(nested))(after)
