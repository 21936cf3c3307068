"""Read and change what autograd knows of views and of the memory that they share."""

import sys
from typing import Any

import torch


def base(tensor: Any) -> Any:
    """Return the tensor of which this one is a view, or None."""
    return tensor._base


def version(tensor: Any) -> int:
    """Return how often the tensor or a view of it has been written to."""
    return int(tensor._version)


def base_is_named(tensor: Any) -> bool:
    """Return whether Python code holds the base of this view."""
    unnamed = torch.empty(1, device="meta")[:]
    return sys.getrefcount(tensor._base) > sys.getrefcount(unnamed._base)


def owns_its_memory_alone(tensor: Any) -> bool:
    """Return whether it is certain that no other tensor shares this one's memory."""
    count = getattr(torch._C, "_storage_Use_Count", None)
    if count is None or type(tensor) is not torch.Tensor or tensor._base is not None:
        return False
    storage = tensor.untyped_storage()
    return bool(count(storage._cdata) == 2)  # the tensor and the storage's Python object


def allow_writes(view: Any) -> None:
    """Have autograd treat an output of ``split`` or ``unbind`` as it does a slice."""
    autograd: Any = torch._C._autograd
    if autograd._get_creation_meta(view) == autograd.CreationMeta.MULTI_OUTPUT_NODE:
        autograd._set_creation_meta(view, autograd.CreationMeta.DEFAULT)


def can_allow_writes() -> bool:
    """Return whether this torch has what ``allow_writes`` needs."""
    return hasattr(getattr(torch._C, "_autograd", None), "_set_creation_meta")
