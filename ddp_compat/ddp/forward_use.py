"""Finds which outside parameters the wrapper's own forward pass uses.

One is used if the autograd graph that the pass built leads to it. That graph ends at the outputs
of the model and of the parameters' layers, and begins at the model's inputs.
"""

from typing import Any, Callable, Container, Dict, Iterator, List, Set

import torch
from torch import Tensor, nn

from ..torch_api import autograd, compiler, modules
from .guard import watching_the_model
from .model_watcher import Place

_DEPTH = 6  # of containers and objects, in which a pass may take or return its tensors


class ForwardUse:
    """Hooks the candidates' layers for the length of one pass, so no checkpoint holds a hook."""

    def __init__(self) -> None:
        self.used: Set[str] = set()
        self._watched: Dict[str, Place] = {}
        self._unrecorded: Set[str] = set()  # their layers ran without gradients
        self._hooks: List[Any] = []
        self._before: Set[Any] = set()
        self._outputs: List[Tensor] = []

    def watch(
        self,
        model: nn.Module,
        candidates: Dict[str, Place],
        inputs: Any,
        before_first_use: Callable[[List[str]], None],
    ) -> None:
        """Watch the pass that is about to begin. New layers are announced as they are called."""
        self.stop()
        self.used.intersection_update(candidates)
        self._watched = {name: at for name, at in candidates.items() if name not in self.used}
        self._unrecorded = set()
        if not self._watched:
            return
        self._before = {tensor.grad_fn for tensor in _tensors_in(inputs)}
        by_layer: Dict[int, List[str]] = {}
        for name, place in self._watched.items():
            by_layer.setdefault(id(place.layer()), []).append(name)
        by_layer.pop(id(model), None)  # its being called says nothing of its own parameters

        def on_call(layer: nn.Module, _: Any) -> None:
            with watching_the_model:
                names = by_layer.pop(id(layer), [])
                new = [name for name in names if self._watched[name].is_new]
                if not torch.is_grad_enabled():
                    self._unrecorded.update(names)
                elif new:
                    before_first_use(new)

        def on_return(_: nn.Module, __: Any, output: Any) -> None:
            with watching_the_model:
                self._outputs += _tensors_in(output)

        layers = [self._watched[names[0]].layer() for names in by_layer.values()]
        for layer in [*layers, model]:
            hooks = compiler.eager_only(on_call), compiler.eager_only(on_return)
            self._hooks += modules.hook_forward(layer, *hooks)

    def stop(self) -> bool:
        """End the pass that is being watched, and add what it used. Return if there was one."""
        if not self._hooks:
            return False
        while self._hooks:
            self._hooks.pop().remove()
        outputs, before, self._outputs, self._before = self._outputs, self._before, [], set()
        self.used.update(self._named(autograd.leaves_behind(outputs, before)))
        return True

    def see_inner_pass(self, outputs: Any, reduced: Container[int]) -> bool:
        """Add what a reentrant checkpoint used, which had no graph until now. Return if any did."""
        if not self._unrecorded:
            return False
        leaves = autograd.leaves_behind(_tensors_in(outputs))
        names = self._named(leaves) - self.used
        if not (names & self._unrecorded or any(key in reduced for key in leaves)):
            return False  # it is a checkpoint of the script's own
        self.used |= names
        return bool(names)

    def _named(self, leaves: Set[int]) -> Set[str]:
        return {name for name, place in self._watched.items() if id(place.parameter()) in leaves}


def _tensors_in(value: Any) -> Iterator[Tensor]:
    level, seen = [value], set()
    for _ in range(_DEPTH):
        items, level = level, []
        for item in items:
            if isinstance(item, Tensor):
                yield item
            elif id(item) not in seen and not callable(item):
                seen.add(id(item))
                inside = item if isinstance(item, dict) else getattr(item, "__dict__", {})
                level += item if isinstance(item, (list, tuple)) else inside.values()
