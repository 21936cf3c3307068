"""Which parts of arguments and results amp casts."""

from collections.abc import Mapping
from typing import Any, Callable

import torch

from ddp_compat.torch_api.nested import map_tensors


def map_floats(function: Callable[[Any], Any], value: Any, batches: bool = False) -> Any:
    """Map each floating-point tensor, and with ``batches`` each object that has a ``to``."""

    def is_leaf(item: Any) -> bool:
        is_batch = batches and hasattr(item, "to") and not isinstance(item, (type, torch.nn.Module))
        return not isinstance(item, dict) and (
            is_batch or isinstance(item, (torch.Tensor, Mapping))
        )

    def cast(leaf: Any) -> Any:
        if isinstance(leaf, Mapping):  # apex makes a dict of it
            return map_floats(function, dict(leaf), batches)
        return function(leaf) if not torch.is_tensor(leaf) or leaf.is_floating_point() else leaf

    return map_tensors(cast, value, is_leaf, always_copy=True)
