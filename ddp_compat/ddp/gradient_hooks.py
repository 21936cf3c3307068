"""See gradients arrive, and relay them to a reducer that a cast has cut off.

The reducer hooks each parameter's accumulator. A cast gives the parameter a new one. The relay
hooks the new accumulator and fires the old, so the reducer sees the very calls it would have seen,
in the same order, whatever the model returns. It needs no other rank.
"""

from typing import Any, Dict, Iterable, List, Sequence, Tuple

from torch import Tensor

from ..torch_api import autograd, ddp

# With more parameters than this, no two backward passes leave the reducer the same times.
_FEW_PARAMETERS = 16


class GradientHooks:
    """This owns our hooks on the gradient accumulators of one reducer's parameters."""

    def __init__(self) -> None:
        self.fired: Dict[int, Tensor] = {}  # by id, in order of arrival
        self.relayed: Dict[int, Any] = {}  # id of a parameter -> its present accumulator
        self._on_all = False
        self._times: List[int] = []  # the reducer's, as of its arming
        self._hooked: Dict[int, Tuple[Any, Any]] = {}  # id -> accumulator, removable hook
        self._handles: Dict[int, Tuple[Tensor, Any]] = {}  # id -> handle, reducer's accumulator

    def hook(self, parameters: Sequence[Tensor], on_all: bool = False) -> None:
        """Hook these accumulators. That slows one for good, so a healthy model has one hooked."""
        self._on_all |= on_all
        with autograd.requiring_grad(parameters):
            for parameter in parameters:
                accumulator = autograd.accumulator_of(parameter)
                if self._hooked.get(id(parameter), (None,))[0] is not accumulator:
                    self.unhook([id(parameter)])
                    hook = accumulator.register_hook(self._hook_for(parameter))
                    self._hooked[id(parameter)] = accumulator, hook

    def expect_any_of(self, wrapper: Any, trained: Sequence[Tensor]) -> None:
        """Prepare for a backward pass that may reach any one of the parameters alone."""
        if self._on_all:
            return
        if len(trained) <= _FEW_PARAMETERS or ddp.has_static_graph(wrapper):
            self.hook(trained, on_all=True)
        else:  # a hook on each would slow every step
            self._times = ddp.gradient_times(wrapper)

    def saw_gradients(self, wrapper: Any) -> bool:
        """Return whether a backward pass has reached the model since ``forget_pass``."""
        return bool(self.fired or (self._times and self._times != ddp.gradient_times(wrapper)))

    def unhook(self, keys: Iterable[int]) -> None:
        """Remove our hooks from the parameters with these ids."""
        for key in keys:
            if key in self._hooked:
                self._hooked.pop(key)[1].remove()

    def lost_accumulator(self, parameter: Tensor) -> bool:
        """Return whether a hooked parameter now has another accumulator."""
        if not parameter.requires_grad or id(parameter) not in self._hooked:
            return False
        with autograd.requiring_grad([]):
            return autograd.accumulator_of(parameter) is not self._hooked[id(parameter)][0]

    def _hook_for(self, parameter: Tensor) -> Any:
        key = id(parameter)

        def on_gradient(*_: Any) -> None:
            self.fired[key] = parameter
            if key in self.relayed:
                autograd.fire([parameter], [self._handles[key][0]])

        return on_gradient

    def forget_pass(self) -> None:
        """Start afresh for the next backward pass. Whoever holds ``fired`` keeps its entries."""
        self.fired, self._times = {}, []

    def keep_handles(self, parameters: Sequence[Tensor]) -> None:
        """Keep a way to the reducer's accumulators, before a cast takes them away."""
        missing = [parameter for parameter in parameters if id(parameter) not in self._handles]
        if missing:
            with autograd.requiring_grad(missing):
                for parameter in missing:
                    handle = autograd.handle_on(parameter)
                    self._handles[id(parameter)] = handle, autograd.accumulator_of(parameter)

    def relay(self, parameters: Sequence[Tensor]) -> None:
        """Relay those of the parameters, and only those, that lost the reducer's accumulator."""
        handled = [parameter for parameter in parameters if id(parameter) in self._handles]
        with autograd.requiring_grad(handled):
            present = {id(parameter): autograd.accumulator_of(parameter) for parameter in handled}
        cut = [p for p in handled if present[id(p)] is not self._handles[id(p)][1]]
        self.hook(cut)
        self.relayed = {id(parameter): present[id(parameter)] for parameter in cut}

    def handles_behind(self, outputs: Sequence[Tensor]) -> List[Tensor]:
        """Return what lets the reducer's search for unused parameters find the relayed ones."""
        reached = autograd.nodes_behind(outputs)
        return [self._handles[key][0] for key, node in self.relayed.items() if node in reached]

    def handles(self, parameters: Sequence[Tensor]) -> List[Tensor]:
        """Return scalars whose graphs lead to the reducer's accumulators for these parameters."""
        self.keep_handles(parameters[::-1])
        return [self._handles[id(parameter)][0] for parameter in parameters]

    def fire(self, parameters: Sequence[Tensor]) -> None:
        """Tell the reducer, in this order, that these parameters have their gradients."""
        autograd.fire(parameters, self.handles(parameters))
        self.fired.clear()

    def clear(self) -> None:
        """Remove every hook. They refer to us from C++, where the garbage collector cannot look."""
        self.unhook(list(self._hooked))
        self._on_all, self._times = False, []
        self._handles.clear()
        self.relayed.clear()
        self.fired.clear()
