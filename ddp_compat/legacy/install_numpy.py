"""Apply the table for NumPy, so that other kinds of array still recognise its functions."""

import functools
from typing import Any

from ..core.arguments import Call
from .install import Installer


class _EqualToOriginal:
    """``__array_function__`` is given NumPy's own function, and looks for it among ours."""

    __wrapped__: Any
    __name__: str

    def __init__(self, original: Any, around: Call) -> None:
        functools.update_wrapper(self, original)
        self._around = around

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._around(self.__wrapped__, args, kwargs)

    def __eq__(self, other: object) -> bool:
        return other is self or other is self.__wrapped__

    def __hash__(self) -> int:
        return hash(self.__wrapped__)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.__wrapped__, name)

    def __reduce__(self) -> str:
        return self.__name__


class NumPyInstaller(Installer):
    def wrap(self, owner: Any, name: str, around: Call) -> None:
        self.ledger.set(owner, name, _EqualToOriginal(getattr(owner, name), around))
