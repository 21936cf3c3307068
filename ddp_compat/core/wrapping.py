"""Wrap a function or method so that neither ``inspect`` nor ``warnings`` can tell.

However many patches wrap an attribute, it gets one replacement, which calls them in the table's
order. That is a plain function: torch.compile and TorchScript skip wrapt's proxies, and pickle
fails on them.
"""

import _imp
import os

from . import imports
from .attributes import Change

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable, Dict, List, Sequence, Tuple, TypeVar

    Call = Callable[..., Any]
    Around = Callable[[Call, Tuple[Any, ...], Dict[str, Any]], Any]
    Function = TypeVar("Function", bound=Call)

# warnings.warn does not count a frame towards its stacklevel if the file's path contains this.
_SKIPPED_BY_WARNINGS = os.path.join("importlib._bootstrap", os.pardir)

_wrapped: "Dict[Tuple[int, str], WrappedAttribute]" = {}


def hidden_from_warnings(function: "Function") -> "Function":
    """Decorate a function of ours that stands on the stack between the user's code and torch's."""
    code = getattr(getattr(function, "func", function), "__code__", None)
    if code is not None and _SKIPPED_BY_WARNINGS not in code.co_filename:
        folder, name = os.path.split(code.co_filename)
        _imp._fix_co_filename(code, os.path.join(folder, _SKIPPED_BY_WARNINGS, name))
    return function


@hidden_from_warnings
def _pass_on(original: "Call", args: "Any", kwargs: "Any") -> "Any":
    return original(*args, **kwargs)


@hidden_from_warnings
def _calling(route: "List[Any]", stock: "Call") -> "Call":
    """Return a look-alike of ``stock`` that calls ``route``, an ``around`` and its original."""
    import functools

    @functools.wraps(stock)
    def wrapper(*args: "Any", **kwargs: "Any") -> "Any":
        return route[0](route[1], args, kwargs)

    return wrapper


WRAPPER_CODE = next(c for c in _calling.__code__.co_consts if hasattr(c, "co_code"))


def _copy_signature(inspect: "Any", stock: "Call", replacement: "Any") -> None:
    """``getfullargspec`` reads ``__signature__``, but does not follow ``__wrapped__``."""
    try:
        if not hasattr(stock, "__wrapped__"):  # else it shows (*args, **kwargs) for both already
            replacement.__signature__ = inspect.signature(stock)
    except (TypeError, ValueError):
        replacement.__text_signature__ = "(?)"  # makes inspect raise, as it does for the built-in


def _function_and_binding(owner: "Any", name: str) -> "Tuple[Call, Any]":
    """Return the function behind an attribute, and the decorator that a replacement needs."""
    if isinstance(owner, type):
        stored = next(vars(base)[name] for base in owner.__mro__ if name in vars(base))
        if isinstance(stored, classmethod):
            return stored.__func__, classmethod
        if isinstance(stored, staticmethod) or not hasattr(stored, "__get__"):
            return getattr(owner, name), staticmethod
    return getattr(owner, name), lambda function: function


class WrappedAttribute:
    """This holds the replacement for one attribute, and the layers that patches have put in it."""

    @classmethod
    def of(cls, owner: "Any", name: str) -> "WrappedAttribute":
        """Return the one that is in effect for the attribute, or else install a new one."""
        known = _wrapped.get((id(owner), name))
        return known if known and known.changes[0].in_effect() else cls(owner, name)

    def __init__(self, owner: "Any", name: str) -> None:
        self._stock, binding = _function_and_binding(owner, name)
        self._layers: "List[Tuple[int, Around]]" = []
        self._route: "List[Any]" = [_pass_on, self._stock]
        self.replacement = _calling(self._route, self._stock)
        for extra in ("cache_clear", "cache_info"):  # lru_cache's, which wraps() leaves out
            if hasattr(self._stock, extra):
                setattr(self.replacement, extra, getattr(self._stock, extra))
        imports.after_import("inspect", lambda m: _copy_signature(m, self._stock, self.replacement))
        self.changes: "List[Change]" = []
        self._install(owner, name, binding(self.replacement))

    def _install(self, owner: "Any", name: str, value: "Any") -> None:
        self.changes.append(Change(owner, name, value))
        _wrapped[id(owner), name] = self

    def export_from(self, modules: "Sequence[Any]") -> None:
        """Replace the same function in other modules, where it has the same name."""
        name = self.changes[0].name
        for module in modules:
            if getattr(module, name, None) is self._stock:
                self._install(module, name, self.replacement)

    def add(self, layer: "Tuple[int, Around]") -> None:
        """Add an order and an ``around``. A higher order is further from the original."""
        hidden_from_warnings(layer[1])
        self._set_layers(sorted([*self._layers, layer], key=lambda each: each[0]))

    def remove(self, layer: "Tuple[int, Around]") -> None:
        """Take a layer out. Without any, the replacement only passes calls on, and is undone."""
        self._set_layers([other for other in self._layers if other is not layer])
        if not self._layers:
            for change in self.changes:
                change.undo()
                if _wrapped.get((id(change.owner), change.name)) is self:
                    del _wrapped[id(change.owner), change.name]

    def _set_layers(self, layers: "List[Tuple[int, Around]]") -> None:
        self._layers, inner = layers, self._stock
        for _, around in layers[:-1]:
            inner = _calling([around, inner], self._stock)
        self._route[:] = layers[-1][1] if layers else _pass_on, inner
