"""Cut the work of a step into chunks, so that its temporaries stay small whatever the model."""

import math
from typing import Any, Dict, Iterable, Iterator, List

import torch
from torch import Tensor

from ddp_compat.torch_api import foreach

CHUNK_ELEMENTS = 2**22  # 16 MiB in float32, of which a step holds at most seven at once


def batches(tensors: Iterable[Tensor]) -> Iterator[List[Any]]:
    """Yield lists of like tensors that fit one chunk together. A larger tensor comes alone."""
    for alike in foreach.alike(tensors):
        batch: List[Tensor] = []
        elements = 0
        for tensor in alike:
            size = tensor.numel()
            if batch and elements + size > CHUNK_ELEMENTS:
                yield batch
                batch, elements = [], 0
            batch.append(tensor)
            elements += size
        yield batch


def is_one_chunk(batch: List[Tensor]) -> bool:
    """Return whether ``chunks`` yields this batch whole."""
    return batch[0].numel() <= CHUNK_ELEMENTS


def chunks(batch: List[Tensor], *others: List[Tensor]) -> Iterator[List[List[Tensor]]]:
    """Yield matching views of a batch and of lists shaped like it, one view of each tensor."""
    if is_one_chunk(batch):
        yield [batch, *others]
        return
    (large,) = batch
    outermost = max(range(large.dim()), key=lambda d: (large.shape[d] > 1, large.stride(d)))
    length = max(1, CHUNK_ELEMENTS * large.size(outermost) // large.numel())
    for views in zip(*(each[0].split(length, outermost) for each in (batch, *others))):
        yield from chunks(*([view] for view in views))


def in_float32(tensors: List[Tensor]) -> List[Tensor]:
    """Return float32 copies of half-precision tensors, or else the list itself."""
    if tensors[0].element_size() > 2:
        return tensors
    wide = [torch.empty_like(tensor, dtype=torch.float32) for tensor in tensors]
    foreach.copy_(wide, tensors)
    return wide


def joint_norm(norms: Iterable[float], order: float = 2) -> float:
    """Return the norm of a whole from those of its parts. ``order`` is 2 or infinity."""
    return math.sqrt(sum(norm * norm for norm in norms)) if order == 2 else max(norms)


def gradient_norms(parameters: Iterable[Tensor], order: float = 2) -> Dict[Tensor, float]:
    """Return the norm of each parameter's gradient, computed in float32."""
    found = {}
    for batch in batches(parameters):
        gradients = [parameter.grad for parameter in batch]
        parts = [foreach.norms(in_float32(views), order) for (views,) in chunks(gradients)]
        found.update({p: joint_norm(norms, order) for p, norms in zip(batch, zip(*parts))})
    return found
