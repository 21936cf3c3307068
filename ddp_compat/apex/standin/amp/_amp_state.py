"""amp's one global state."""

from typing import Any, Iterator, List

import torch

from .properties import Properties
from .scaler import LossScaler


class AmpState:
    # Libraries test for these two with hasattr, to learn whether amp is in use.
    opt_properties: Properties
    loss_scalers: List[LossScaler]

    def __init__(self) -> None:
        self.verbosity = 1
        self.hard_override = False
        self.allow_incoming_model_not_fp32 = False


_amp_state = AmpState()


def master_params(optimizer: Any) -> Iterator[torch.Tensor]:
    """The tensors that the optimizer updates: under O2, float32 copies of the model's."""
    for group in optimizer.param_groups:
        yield from group["params"]
