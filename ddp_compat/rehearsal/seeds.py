"""The pretended GPUs share the CPU's generator, whose state activation checkpointing restores.

A seed for the GPUs waits until one is used. So a model that is built on the host before then
gets its weights from the host's seed, as it does in a real run.
"""

from typing import Any, Dict, Optional, Sequence

import torch
from torch import Tensor

from . import gpus


class _Seeding:
    def __init__(self) -> None:
        self._started = False
        self._waiting: Optional[int] = None

    def manual_seed(self, seed: int) -> None:
        if self._started:
            torch.default_generator.manual_seed(int(seed))
        else:
            self._waiting = int(seed) % 2**64

    def start(self) -> None:
        """Note that a GPU is about to be used."""
        if not self._started:
            self._started = True
            if self._waiting is not None and self._waiting != torch.initial_seed():
                self.manual_seed(self._waiting)


_seeding = _Seeding()
start = _seeding.start


def _generator() -> torch.Generator:
    start()
    return torch.default_generator


def _set_rng_state(new_state: Tensor, device: Any = None) -> None:
    if new_state.shape == torch.get_rng_state().shape:  # a real GPU's state means nothing here
        _generator().set_state(new_state)


def _set_rng_state_all(new_states: Sequence[Tensor]) -> None:
    for state in new_states:
        _set_rng_state(state)


class _DefaultGenerators(Sequence[torch.Generator]):
    """Asking for the number of GPUs fixes it, so this waits until it is read."""

    def __len__(self) -> int:
        return gpus.count()

    def __getitem__(self, index: Any) -> Any:
        return ((_generator(),) * len(self))[index]


FUNCTIONS: Dict[str, Any] = {  # by their names in torch.cuda
    **dict.fromkeys(("manual_seed", "manual_seed_all"), _seeding.manual_seed),
    **dict.fromkeys(("seed", "seed_all"), lambda: _seeding.manual_seed(torch.Generator().seed())),
    "initial_seed": lambda: _generator().initial_seed(),
    "get_rng_state": lambda device=None: _generator().get_state(),
    "get_rng_state_all": lambda: [_generator().get_state() for _ in range(gpus.count())],
    "set_rng_state": _set_rng_state,
    "set_rng_state_all": _set_rng_state_all,
    "default_generators": _DefaultGenerators(),
}
