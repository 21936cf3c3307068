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


def can_turn_into_slice() -> bool:
    """Return whether this torch has what ``turn_into_slice`` needs."""
    return hasattr(torch.utils, "swap_tensors")


def turn_into_slice(view: Any) -> None:
    """Make an output of ``split`` or ``unbind`` an ordinary view of the same memory, in place.

    One that autograd has saved stays as it is.
    """
    autograd: Any = torch._C._autograd
    is_chunk = autograd._get_creation_meta(view) == autograd.CreationMeta.MULTI_OUTPUT_NODE
    if is_chunk and view._use_count() == 1:
        same = view._base.as_strided(view.shape, view.stride(), view.storage_offset())
        torch.utils.swap_tensors(view, same)
