"""Answer for attributes and modules that do not exist, at the moment when code asks for them.

Each ``find`` is given the name. It returns ``ABSENT`` to leave the usual error in place.
"""

import sys
from importlib.machinery import ModuleSpec
from types import ModuleType

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import FrameType
    from typing import Any, Callable, Container, List, Optional

    from .ledger import Ledger

    Find = Callable[[str, FrameType], Any]

ABSENT: "Any" = object()


class _WithFallback(ModuleType):
    """Python 3.6 does not call a module's own ``__getattr__``."""

    def __getattr__(self, name: str) -> "Any":
        return vars(self).get("__getattr__", self.__getattribute__)(name)


def serve_attributes(
    module: "Any", names: "Container[str]", find: "Callable[[str], Any]", ledger: "Ledger"
) -> None:
    """Have ``find`` answer for these names, which stay out of the module's ``dir``."""
    earlier = vars(module).get("__getattr__")

    def __getattr__(name: str) -> "Any":
        value = find(name) if ledger.open and name in names else ABSENT
        if value is not ABSENT:
            return value
        if earlier is None:
            raise AttributeError(f"module {module.__name__!r} has no attribute {name!r}")
        return earlier(name)

    if earlier is not None:
        vars(__getattr__)["__wrapped__"] = earlier  # so that an earlier patch counts as in effect
    if sys.version_info < (3, 7):
        module.__class__ = _WithFallback
    ledger.set(module, "__getattr__", __getattr__)


class _LastFinder:
    def __init__(self, names: "Container[str]", find: "Find") -> None:
        self._names, self._find = names, find

    def find_spec(self, name: str, path: "Any" = None, target: "Any" = None) -> "Optional[Any]":
        fill = self._find(name, sys._getframe(1)) if name in self._names else ABSENT
        loader: "Any" = self
        return None if fill is ABSENT else ModuleSpec(name, loader, loader_state=fill)

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: "Any") -> None:
        module.__spec__.loader_state(module)


def serve_modules(names: "Any", find: "Find", ledger: "Ledger") -> None:
    """Have ``find`` answer for these modules, with a function that fills the new module."""
    finders: "List[Any]" = sys.meta_path
    finder = _LastFinder(names, find)
    finders.append(finder)

    def undo() -> None:
        finders.remove(finder)
        for name in names:
            if getattr(sys.modules.get(name), "__loader__", None) is finder:
                del sys.modules[name]
                parent, _, child = name.rpartition(".")
                getattr(sys.modules.get(parent), "__dict__", {}).pop(child, None)

    ledger.on_undo(undo)
