"""amp's one global state."""

from typing import Any, Iterator, List

import torch

from .properties import Properties
from .scaler import LossScaler


class AmpState:
    """Its attributes have apex's names, because scripts read and set them."""

    # Libraries test for these with hasattr, to learn whether amp is in use.
    handle: Any
    opt_properties: Properties
    loss_scalers: List[LossScaler]

    def __init__(self) -> None:
        self.verbosity = 1
        self.hard_override = False
        self.allow_incoming_model_not_fp32 = False


_amp_state = AmpState()


def maybe_print(msg: str, rank0: bool = False) -> None:
    """Print unless the verbosity is 0. With ``rank0``, the other ranks stay silent."""
    dist = torch.distributed
    on_other_rank = dist.is_available() and dist.is_initialized() and dist.get_rank() != 0
    if _amp_state.verbosity > 0 and not (rank0 and on_other_rank):
        print(msg)


def master_params(optimizer: Any) -> Iterator[torch.Tensor]:
    """Yield the tensors that the optimizer updates: under O2, float32 copies of the model's."""
    for group in optimizer.param_groups:
        yield from group["params"]
