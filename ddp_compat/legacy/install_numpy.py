"""Apply the rules for NumPy, so that other kinds of array still recognise its functions."""

from typing import Any

import wrapt

from ..core.arguments import Call
from .install import Installer


class _Function(wrapt.CallableObjectProxy):  # type: ignore[type-arg]
    """Equals NumPy's own function, which ``__array_function__`` looks up among those that it found.

    A plain function cannot. A proxy has to be told how to be pickled and copied.
    """

    def __init__(self, original: Call, around: Call) -> None:
        super().__init__(original)
        self._self_around = around

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._self_around(self.__wrapped__, args, kwargs)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self.__name__

    def __deepcopy__(self, memo: Any = None) -> Any:
        return self

    __copy__ = __deepcopy__


class NumPyInstaller(Installer):
    def wrap(self, owner: Any, name: str, around: Call) -> None:
        self.ledger.set(owner, name, _Function(getattr(owner, name), around))
