"""Casts that the script asks for around functions of its own. They act only under O1."""

import functools
from typing import Any, Callable, List, Tuple

import torch

from . import casting
from .nested import map_floats

Function = Callable[..., Any]

_registered: List[Tuple[Any, str, Callable[[Function], Function]]] = []


def _under_o1(function: Function, call: Callable[[Any, Any], Any]) -> Function:
    @functools.wraps(function)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        return call(args, kwargs) if casting.is_on() else function(*args, **kwargs)

    return wrapper


def _call_cast(function: Function, args: Any, kwargs: Any, to_half: bool) -> Any:
    def cast(tensor: torch.Tensor) -> torch.Tensor:
        half = casting.half_types.get(tensor.device.type)
        return tensor if half is None else tensor.to(half if to_half else torch.float32)

    args, kwargs = map_floats(cast, (args, kwargs))
    return function(*args, **kwargs)


def half_function(fn: Function) -> Function:
    return _under_o1(fn, functools.partial(_call_cast, fn, to_half=True))


def float_function(fn: Function) -> Function:
    def call(args: Any, kwargs: Any) -> Any:
        with casting.disable_casts():  # or autocast would cast straight back
            return _call_cast(fn, args, kwargs, to_half=False)

    return _under_o1(fn, call)


def promote_function(fn: Function) -> Function:
    def call(args: Any, kwargs: Any) -> Any:
        dtypes = set()
        map_floats(lambda tensor: dtypes.add(tensor.dtype) or tensor, (args, kwargs))  # type: ignore[func-returns-value]
        if len(dtypes) > 1:
            return _call_cast(fn, args, kwargs, to_half=False)
        return fn(*args, **kwargs)

    return _under_o1(fn, call)


def _register(decorator: Callable[[Function], Function], module: Any, name: str) -> None:
    if not hasattr(module, name):
        raise ValueError(f"{module} has no function {name}.")
    _registered.append((module, name, decorator))
    if casting.half_types:
        apply_registered()


def apply_registered() -> None:
    """Not before O1 is on, so that a script which never turns it on keeps its functions."""
    while _registered:
        module, name, decorator = _registered.pop()
        setattr(module, name, decorator(getattr(module, name)))


def register_half_function(module: Any, name: str) -> None:
    _register(half_function, module, name)


def register_float_function(module: Any, name: str) -> None:
    _register(float_function, module, name)


def register_promote_function(module: Any, name: str) -> None:
    _register(promote_function, module, name)
