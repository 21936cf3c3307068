"""Answer for attributes and modules that do not exist, at the moment when code asks for them.

Each ``find`` is given the name. It returns ``ABSENT`` to leave the usual error in place.
"""

import functools
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType

from . import imports

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable, Collection, Dict

    from .ledger import Ledger

    Find = Callable[[str], Any]

ABSENT: "Any" = object()


class _WithFallback(ModuleType):
    """Python 3.6 does not call a module's own ``__getattr__``."""

    def __getattr__(self, name: str) -> "Any":
        return vars(self).get("__getattr__", self.__getattribute__)(name)


def serve_attributes(
    module: "Any", names: "Collection[str]", find: "Find", ledger: "Ledger"
) -> None:
    """Have ``find`` answer for these names, which stay out of the module's ``dir``.

    Any other name reaches the module's own ``__getattr__`` with no frame of ours in between. torch
    lists its deprecated names, and silences their warnings by the module that they point at.
    """

    def answer(name: str, _: object) -> "Any":
        value = find(name) if ledger.open and name in names else ABSENT
        if value is ABSENT:
            raise AttributeError(name)  # which leads on to __getattr__
        return value

    def refuse(name: str) -> "Any":
        raise AttributeError(f"module {module.__name__!r} has no attribute {name!r}")

    earlier = vars(module).get("__getattr__")
    members: "Dict[str, Any]" = {"__getattr__": staticmethod(earlier or refuse)}
    for name in [*names, "__module__", "__weakref__"]:  # a class has those two, and a module not
        members[name] = property(functools.partial(answer, name))
    look_up = functools.partial(getattr, type("Names", (), members)())
    if earlier is not None:
        vars(look_up)["__wrapped__"] = earlier  # so that an earlier patch counts as in effect
    if sys.version_info < (3, 7):
        module.__class__ = _WithFallback
    ledger.set(module, "__getattr__", look_up)


class _Loader:
    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: "Any") -> None:
        module.__spec__.loader_state(module)


def serve_modules(names: "Collection[str]", find: "Find", ledger: "Ledger") -> None:
    """Have ``find`` answer for these modules, with a function that fills the new module."""
    loader: "Any" = _Loader()

    def server(name: str) -> "Any":
        fill = ABSENT if imports.find_elsewhere(name) else find(name)
        return None if fill is ABSENT else ModuleSpec(name, loader, loader_state=fill)

    def unload(name: str) -> None:
        if getattr(sys.modules.get(name), "__loader__", None) is loader:
            del sys.modules[name]
            parent, _, child = name.rpartition(".")
            getattr(sys.modules.get(parent), "__dict__", {}).pop(child, None)

    for name in names:
        ledger.on_undo(imports.serve(name, server))
        ledger.on_undo(functools.partial(unload, name))
