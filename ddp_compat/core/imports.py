"""Run callbacks before or after the import of a module.

wrapt's post-import hooks do the work inside a package. wrapt takes tens of milliseconds to load,
so a small finder stands in for it until then, and itself serves a target that is a whole package.
"""

import sys

from .messages import log_once

TYPE_CHECKING = False
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec
    from typing import Any, Callable, Dict, List, Optional, Set

    Callback = Callable[[Any], None]

# Imported by processes that never load torch, where even importlib.util would be felt.
_STANDARD_LIBRARY = ("argparse", "inspect")

_before: "Dict[str, List[Callback]]" = {}
_after: "Dict[str, Dict[str, List[Callback]]]" = {}  # by top-level package, then by module
_passed_on: "Set[str]" = set()
_loading: "Set[str]" = set()  # in sys.modules, but only half imported


def before_import(package: str, callback: "Callback") -> None:
    """Call ``callback(None)`` just before a top-level package loads, or now if it has."""
    if package in sys.modules:
        callback(None)
    else:
        _before.setdefault(package, []).append(callback)
        _install_finder()


def after_import(name: str, callback: "Callback") -> None:
    """Call ``callback(module)`` once the module is loaded, which may be now."""
    package = name.partition(".")[0]
    if name in _loading:
        _after.setdefault(name, {}).setdefault(name, []).append(callback)
    elif sys.modules.get(name) is not None:
        callback(sys.modules[name])
    elif package in sys.modules:
        _register_with_wrapt({name: [callback]})
    else:
        _after.setdefault(package, {}).setdefault(name, []).append(callback)
        _install_finder()


def _register_with_wrapt(callbacks: "Dict[str, List[Callback]]") -> None:
    try:
        from wrapt import register_post_import_hook
    except Exception as error:
        log_once("engine", f"{', '.join(callbacks)} stays unpatched: no wrapt ({error!r}).")
        return
    for name in callbacks:
        for callback in callbacks[name]:
            register_post_import_hook(callback, name)


def _call_back_from_loader(loader: "Any", name: str) -> None:
    def exec_module(module: "Any") -> None:
        del loader.exec_module
        _loading.add(name)
        try:
            loader.exec_module(module)
        finally:
            _loading.discard(name)
        for callback in _after.pop(name, {}).get(name, ()):
            callback(module)

    loader.exec_module = exec_module


def _spec_from_other_finders(name: str) -> "Optional[ModuleSpec]":
    from importlib.util import find_spec

    _passed_on.add(name)
    try:
        return find_spec(name)
    finally:
        _passed_on.discard(name)


class _FirstImportFinder:
    @staticmethod
    def find_spec(name: str, path: "Any" = None, target: "Any" = None) -> "Optional[ModuleSpec]":
        if name in _passed_on or (name not in _before and name not in _after):
            return None
        for callback in _before.pop(name, ()):
            callback(None)
        if name not in _after:  # a callback's own search may have handed them to wrapt
            return _spec_from_other_finders(name)
        from importlib.machinery import PathFinder, SourceFileLoader

        light = name in _STANDARD_LIBRARY
        spec = PathFinder.find_spec(name) if light else _spec_from_other_finders(name)
        if spec is None and not light:
            return None  # it is not installed, or not yet
        # Any other loader may serve more modules than this one, or be someone's proxy.
        if spec and type(spec.loader) is SourceFileLoader and list(_after.get(name, ())) == [name]:
            _call_back_from_loader(spec.loader, name)
            return spec
        _register_with_wrapt(_after.pop(name, {}))
        return _spec_from_other_finders(name)  # the finders just added among them


def _install_finder() -> None:
    finders: "List[Any]" = sys.meta_path
    if _FirstImportFinder not in finders:
        finders.insert(0, _FirstImportFinder)
