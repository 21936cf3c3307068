"""What ``initialize`` does to an optimizer, which keeps its identity and its class."""

import functools
import types
from typing import Any, Callable

from ..fp16_utils.fp16util import OptimizerWrapper
from ._amp_state import maybe_print
from .casting import disable_casts
from .stash import Stash, drop_gradients


def is_optimizer(candidate: Any) -> bool:
    """Return whether this acts as an optimizer. A LARC does, and is no ``Optimizer``."""
    return hasattr(candidate, "param_groups") and hasattr(candidate, "step")


def is_prepared(optimizer: Any) -> bool:
    """Return whether the optimizer has been through ``initialize``."""
    return hasattr(optimizer, "_amp_stash")


def check(optimizer: Any, keeps_masters: bool) -> None:
    """Raise unless ``prepare`` can take the optimizer."""
    if not is_optimizer(optimizer):
        raise TypeError("optimizers must be an optimizer or a list of optimizers.")
    if isinstance(optimizer, OptimizerWrapper):
        raise RuntimeError("amp.initialize takes a bare optimizer, not an FP16_Optimizer.")
    if is_prepared(optimizer) and optimizer._amp_stash.keeps_masters != keeps_masters:
        raise RuntimeError(
            "amp.initialize has prepared this optimizer once, for a level that differs in"
            " master_weights. Use the same level, or make a new optimizer."
        )


def prepare(optimizer: Any, keeps_masters: bool) -> None:
    """Have the optimizer skip a step that overflowed, and keep float32 copies if asked to."""
    if is_prepared(optimizer):
        return
    stash = optimizer._amp_stash = Stash(keeps_masters)
    optimizer._lazy_init_maybe_master_weights = functools.partial(stash.start, optimizer)
    optimizer._amp_lazy_init = optimizer._lazy_init_maybe_master_weights
    optimizer._master_params_to_model_params = stash.copy_masters_to_model
    _override(optimizer, "step", _step)
    if keeps_masters:
        _override(optimizer, "zero_grad", _zero_grad)
        _override(optimizer, "add_param_group", _add_param_group)
        _override(optimizer, "load_state_dict", _load_state_dict)


def _override(optimizer: Any, name: str, around: Callable[..., Any]) -> None:
    original = getattr(optimizer, name)

    # An earlier scheduler has left a mark on step(), which wraps() carries over. A later one
    # needs a bound method.
    @functools.wraps(getattr(original, "__func__", original))
    def method(self: Any, *args: Any, **kwargs: Any) -> Any:
        return around(self, self._amp_stash, functools.partial(original, *args, **kwargs))

    setattr(optimizer, name, types.MethodType(method, optimizer))


def _step(optimizer: Any, stash: Stash, step: Any) -> Any:
    if stash.keeps_masters and any([*step.args, step.keywords.get("closure")]):
        raise RuntimeError("A closure cannot be used with master weights, as O2 has.")
    result = None
    if stash.already_patched:
        stash.already_patched = False
        maybe_print(stash.skip_notice)
    else:
        stash.start(optimizer)
        with disable_casts():
            result = step()
        stash.copy_masters_to_model()
    # model.zero_grad() cannot reach these.
    drop_gradients(stash.all_fp32_from_fp16_params)
    return result


def _zero_grad(optimizer: Any, stash: Stash, zero_grad: Callable[[], Any]) -> None:
    stash.make_masters(optimizer)
    drop_gradients(stash.all_fp16_params + stash.all_fp32_from_fp16_params)
    zero_grad()


def _add_param_group(optimizer: Any, stash: Stash, add: Callable[[], Any]) -> None:
    add()
    stash.make_masters(optimizer)


def _load_state_dict(optimizer: Any, stash: Stash, load: Callable[[], Any]) -> None:
    stash.make_masters(optimizer)  # torch rounds loaded state to the dtype of its parameter
    load()
