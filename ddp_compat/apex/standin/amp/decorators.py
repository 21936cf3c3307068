"""A script can ask for casts around functions of its own. They act only under O1."""

import functools
from typing import Any, Callable, List, Tuple

import torch

from ddp_compat.core.arguments import Args, Call, Kwargs
from ddp_compat.torch_api import compiler

from . import casting, rules
from .nested import map_floats

Around = Callable[[Call, Args, Kwargs], Any]

_registered: List[Tuple[Any, str, Around]] = []


def _call_cast(function: Call, args: Args, kwargs: Kwargs, to_half: bool) -> Any:
    def cast(tensor: torch.Tensor) -> torch.Tensor:
        half = casting.half_types.get(tensor.device.type)
        return tensor if half is None else tensor.to(half if to_half else torch.float32)

    args, kwargs = map_floats(cast, (args, kwargs))
    return function(*args, **kwargs)


def _in_half(function: Call, args: Args, kwargs: Kwargs) -> Any:
    return _call_cast(function, args, kwargs, to_half=True)


def _in_float(function: Call, args: Args, kwargs: Kwargs) -> Any:
    with casting.disable_casts():  # or autocast would cast straight back
        return _call_cast(function, args, kwargs, to_half=False)


def _in_widest(function: Call, args: Args, kwargs: Kwargs) -> Any:
    if rules.has_mixed_floats((args, kwargs)):
        return _call_cast(function, args, kwargs, to_half=False)
    return function(*args, **kwargs)


def _under_o1(around: Around, function: Call, args: Args, kwargs: Kwargs) -> Any:
    return around(function, args, kwargs) if casting.is_on() else function(*args, **kwargs)


def _decorate(around: Around, function: Call) -> Call:
    @functools.wraps(function)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        return _under_o1(around, function, args, kwargs)

    return wrapper


def half_function(fn: Call) -> Call:
    """Return a function that gives ``fn`` its tensors in half precision."""
    return _decorate(_in_half, fn)


def float_function(fn: Call) -> Call:
    """Return a function that runs ``fn`` in float32."""
    return _decorate(_in_float, fn)


def promote_function(fn: Call) -> Call:
    """Return a function that gives ``fn`` its tensors in float32 if their dtypes differ."""
    return _decorate(_in_widest, fn)


def _register(around: Around, module: Any, name: str) -> None:
    if not hasattr(module, name):
        raise ValueError(f"{module} has no function {name}.")
    _registered.append((module, name, around))
    if casting.half_types:
        apply_registered()


def apply_registered() -> None:
    """Replace the registered functions. A script that never turns O1 on keeps its own."""
    while _registered:
        module, name, around = _registered.pop()
        replacement = casting.changes().wrap(module, name, functools.partial(_under_o1, around))
        compiler.treat_as_original(replacement)


def register_half_function(module: Any, name: str) -> None:
    """Have O1 apply ``half_function`` to an attribute of a module."""
    _register(_in_half, module, name)


def register_float_function(module: Any, name: str) -> None:
    """Have O1 apply ``float_function`` to an attribute of a module."""
    _register(_in_float, module, name)


def register_promote_function(module: Any, name: str) -> None:
    """Have O1 apply ``promote_function`` to an attribute of a module."""
    _register(_in_widest, module, name)
