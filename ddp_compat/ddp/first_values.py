"""Gives a new layer rank 0's values as forward first calls it, as a fresh wrap would have."""

from typing import Any, Container, Dict, List, Set

from torch import Tensor

from ..torch_api import ddp
from . import agreement, wording
from .agreement import Need, Occasion
from .changes import Changes, by_layout
from .guard import unguarded
from .model_watcher import ModelWatcher
from .repair import Repairer


class FirstValues:
    """Owns the values that were overwritten, until the pass has shown what it used."""

    def __init__(self, model: ModelWatcher, repairer: Repairer) -> None:
        self._model, self._repairer = model, repairer
        self._tried: Set[str] = set()
        self._overwritten: Dict[str, Tensor] = {}

    def share(self, wrapper: Any, names: List[str]) -> None:
        """Meet the other ranks at the layer's call, and take rank 0's values."""
        state = self._repairer.state
        untried = set(names) - self._tried - state.declined
        named = self._repairer.takeable(untried) if untried and ddp.is_training(wrapper) else {}
        if not named:
            return
        self._tried.update(named)
        mistake = wording.changes_after_wrap(Changes(added=list(named)), None)
        about = mistake, list(by_layout(named)), self._model.device
        agreed = agreement.reach(self._repairer.peers, Occasion.FIRST_CALL, Need.NONE, *about)
        if agreed:
            with unguarded:
                self._overwritten.update({name: p.data.clone() for name, p in named.items()})
                ddp.broadcast_from_rank_0(wrapper, list(named.values()))
        elif agreed is None:
            state.decline(self._model.candidates())
        else:  # the ranks call different layers, and will meet again as forward ends
            self._tried.update(self._model.candidates())

    def restore_unused(self, used: Container[str]) -> None:
        """Give this rank its own values back for what the layer's call did not use."""
        overwritten, self._overwritten = self._overwritten, {}
        for name, parameter in self._model.outside(overwritten).items():
            if name not in used:
                parameter.data.copy_(overwritten[name])
