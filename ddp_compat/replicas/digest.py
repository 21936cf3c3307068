"""One number for each parameter, computed where the parameter is."""

from typing import List, Sequence

import torch
from torch import Tensor

from ..core import versions

_INTEGER_OF_SIZE = {1: torch.int8, 2: torch.int16, 4: torch.int32}


def _digest(data: Tensor, can_read_bits: bool) -> Tensor:
    if type(data) is not Tensor or data.is_sparse or getattr(data, "is_quantized", False):
        data = torch.zeros(1, device=data.device)  # such as a shard, which is meant to differ
    if not can_read_bits:
        wide = data.double()
        rounded: Tensor = (wide.sum() + wide.norm()).float()  # hides the order of the additions
        return rounded
    # A sum of integers is the same in any order, and a NaN is bits like any other.
    integer = _INTEGER_OF_SIZE.get(data.element_size(), torch.int64)
    return data.view(integer).sum(dtype=integer)


def digests_of(parameters: Sequence[Tensor]) -> List[str]:
    """Equal parameters give equal digests. Only the digests are copied to the host."""
    can_read_bits = versions.torch_at_least(versions.VIEW_AS_DTYPE)
    numbers = [_digest(parameter.data, can_read_bits) for parameter in parameters]
    if len({number.device for number in numbers}) > 1:
        numbers = [number.cpu() for number in numbers]
    return list(map(repr, torch.stack(numbers).tolist()))
