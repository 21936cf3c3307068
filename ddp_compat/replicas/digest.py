"""One number for each parameter, computed where the parameter is."""

from typing import List, Sequence

import torch
from torch import Tensor

from ..core import versions

_CAN_READ_BITS = versions.torch_at_least(versions.VIEW_AS_DTYPE)
_INTEGER_OF_SIZE = {1: torch.int8, 2: torch.int16, 4: torch.int32}


def _digest(tensor: Tensor) -> Tensor:
    if not _CAN_READ_BITS:
        wide = tensor.double()
        rounded: Tensor = (wide.sum() + wide.norm()).float()  # hides the order of the additions
        return rounded
    # A sum of integers is the same in any order, and a NaN is bits like any other.
    integer = _INTEGER_OF_SIZE.get(tensor.element_size(), torch.int64)
    return tensor.view(integer).sum(dtype=integer)


def digests_of(parameters: Sequence[Tensor]) -> List[str]:
    """Equal parameters give equal digests. Only the digests are copied to the host."""
    device = parameters[0].device
    numbers = []
    for parameter in parameters:
        data = parameter.data
        whole_and_dense = type(data) is Tensor and not (
            data.is_sparse or getattr(data, "is_quantized", False)
        )
        number = _digest(data) if whole_and_dense else _digest(torch.zeros(1, device=device))
        numbers.append(number if number.device == device else number.to(device))
    return list(map(repr, torch.stack(numbers).tolist()))
