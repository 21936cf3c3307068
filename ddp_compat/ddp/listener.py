"""Hears gradients arrive, and passes the word to a reducer that a cast has left deaf.

The reducer hooks each parameter's accumulator. A cast gives the parameter a new one. The relay
hooks the new accumulator and fires the old, so the reducer sees the very calls it would have seen,
in the same order, whatever the model returns. It needs no other rank.
"""

from typing import Any, Dict, Iterable, List, Sequence, Tuple

from torch import Tensor

from ..torch_api import autograd


class Listener:
    def __init__(self) -> None:
        self.heard: Dict[int, Tensor] = {}  # by id, in order of arrival
        self.relayed: Dict[int, Any] = {}  # id of a parameter -> its present accumulator
        self._hooked: Dict[int, Tuple[Any, Any]] = {}  # id -> accumulator, removable hook
        self._handles: Dict[int, Tuple[Tensor, Any]] = {}  # id -> handle, reducer's accumulator

    def listen_to(self, parameters: Sequence[Tensor]) -> None:
        """An accumulator never gets quite as fast again, so a healthy model has one hooked."""
        with autograd.requiring_grad(parameters):
            for parameter in parameters:
                accumulator = autograd.accumulator_of(parameter)
                if accumulator is not None and not self.is_hooked(parameter, accumulator):
                    self.stop_listening_to([id(parameter)])
                    hook = accumulator.register_hook(self._hook_for(parameter))
                    self._hooked[id(parameter)] = accumulator, hook

    def stop_listening_to(self, keys: Iterable[int]) -> None:
        for key in keys:
            if key in self._hooked:
                self._hooked.pop(key)[1].remove()

    def is_hooked(self, parameter: Tensor, accumulator: Any) -> bool:
        return self._hooked.get(id(parameter), (None,))[0] is accumulator

    def _hook_for(self, parameter: Tensor) -> Any:
        key = id(parameter)

        def on_gradient(*_: Any) -> None:
            self.heard[key] = parameter
            if key in self.relayed:
                autograd.fire([parameter], [self._handles[key][0]])

        return on_gradient

    def take_heard(self) -> List[Tensor]:
        heard, self.heard = self.heard, {}
        return list(heard.values())

    def keep_handles(self, parameters: Sequence[Tensor]) -> None:
        """Before a cast, while the reducer's accumulators can still be reached."""
        missing = [parameter for parameter in parameters if id(parameter) not in self._handles]
        if missing:
            with autograd.requiring_grad(missing):
                for parameter in missing:
                    handle = autograd.handle_on(parameter)
                    self._handles[id(parameter)] = handle, autograd.accumulator_of(parameter)

    def relay(self, parameters: Sequence[Tensor]) -> None:
        """For those of the parameters that no longer have the reducer's accumulator."""
        handled = [parameter for parameter in parameters if id(parameter) in self._handles]
        with autograd.requiring_grad(handled):
            present = {id(parameter): autograd.accumulator_of(parameter) for parameter in handled}
        cut = [p for p in handled if present[id(p)] is not self._handles[id(p)][1]]
        self.listen_to(cut)
        self.relayed = {id(parameter): present[id(parameter)] for parameter in cut}

    def handles_behind(self, outputs: Sequence[Tensor]) -> List[Tensor]:
        """What lets the reducer's search for unused parameters find the relayed ones."""
        reached = autograd.nodes_behind(outputs)
        return [self._handles[key][0] for key, node in self.relayed.items() if node in reached]

    def fire(self, parameters: Sequence[Tensor]) -> None:
        """Tell the reducer, in this order, that these parameters have their gradients."""
        autograd.fire(parameters, self.handles(parameters))

    def handles(self, parameters: Sequence[Tensor]) -> List[Tensor]:
        self.keep_handles(parameters[::-1])
        return [self._handles[id(parameter)][0] for parameter in parameters]

    def close(self) -> None:
        """The hooks refer to this object from C++, where the garbage collector cannot follow."""
        self.stop_listening_to(list(self._hooked))
        self._handles.clear()
        self.relayed.clear()
        self.heard.clear()
