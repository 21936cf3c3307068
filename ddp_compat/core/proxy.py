"""A replacement for the few functions that a plain function cannot replace.

It equals its original, which is how NumPy's ``__array_function__`` finds a function. And in a class
it does not bind as a method, just as the built-in ``open`` does not.
"""

import importlib
from typing import Any

import wrapt

from .arguments import Call


class Proxy(wrapt.CallableObjectProxy):  # type: ignore[type-arg]
    """Calls ``around(original, args, kwargs)``. It is pickled by name, and copied as itself."""

    def __init__(self, original: Call, around: Call, module: str) -> None:
        super().__init__(original)
        self._self_around, self._self_module = around, module

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._self_around(self.__wrapped__, args, kwargs)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return getattr, (_Imported(self._self_module), self.__name__)

    def __deepcopy__(self, memo: Any = None) -> Any:
        return self

    __copy__ = __deepcopy__


class _Imported(str):
    """A module's name that unpickles as the module. ``open.__module__`` leads to the original."""

    def __reduce_ex__(self, protocol: Any) -> Any:
        return importlib.import_module, (str(self),)
