"""The one import finder. It runs callbacks around an import, and serves modules of ours.

wrapt's post-import hooks do the calling back, except for a plain top-level package: wrapt takes
about 90 ms to load, which a process that only imports argparse, or an old torch, would feel.
"""

import sys

from .messages import log_once

TYPE_CHECKING = False
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec
    from typing import Any, Callable, Dict, List, Optional, Set

    Callback = Callable[[Any], None]
    Server = Callable[[str], Optional[ModuleSpec]]

# Imported by processes that never load torch, where even importlib.util would be felt.
_STANDARD_LIBRARY = ("argparse", "inspect")

_before: "Dict[str, List[Callback]]" = {}
_after: "Dict[str, List[Callback]]" = {}
_servers: "Dict[str, List[Server]]" = {}
_passed_on: "Set[str]" = set()  # the other finders are being asked for these
_loading: "Set[str]" = set()  # in sys.modules, but only half imported


def before_import(package: str, callback: "Callback") -> None:
    """Call ``callback(None)`` just before a top-level package loads, or now if it has."""
    if package in sys.modules:
        callback(None)
    else:
        _enter(_before, package, callback)


def after_import(name: str, callback: "Callback") -> None:
    """Call ``callback(module)`` once the module is loaded, which may be now."""
    if sys.modules.get(name) is not None and name not in _loading:
        callback(sys.modules[name])
    else:
        _enter(_after, name, callback)


def serve(name: str, server: "Server") -> "Callable[[], None]":
    """Ask ``server(name)`` for the module's spec, ahead of any other finder. Return the undo."""
    _enter(_servers, name, server)
    return lambda: _servers[name].remove(server)


def find_elsewhere(name: str) -> "Optional[ModuleSpec]":
    """Return the spec that the other finders have for a module."""
    if name in _STANDARD_LIBRARY:
        from importlib.machinery import PathFinder

        spec = PathFinder.find_spec(name)
        if spec is not None:
            return spec
    from importlib.util import find_spec

    _passed_on.add(name)
    try:
        return find_spec(name)
    finally:
        _passed_on.discard(name)


def _enter(table: "Dict[str, List[Any]]", name: str, function: "Any") -> None:
    table.setdefault(name, []).append(function)
    finders: "List[Any]" = sys.meta_path
    if _Finder not in finders:
        finders.insert(0, _Finder)


class _Finder:
    @staticmethod
    def find_spec(name: str, path: "Any" = None, target: "Any" = None) -> "Optional[ModuleSpec]":
        if name in _passed_on or not (name in _before or name in _after or name in _servers):
            return None
        from importlib.machinery import SourceFileLoader

        for callback in _before.pop(name, ()):
            callback(None)
        served = next(filter(None, (server(name) for server in _servers.get(name, ()))), None)
        spec = served or find_elsewhere(name)
        if spec is None or name not in _after:
            return spec
        # Any other loader may serve more modules than this one, or be someone's proxy.
        if type(spec.loader) is SourceFileLoader and (served or "." not in name):
            _call_back_from(spec.loader, name)
            return spec
        _leave_to_wrapt(name)
        return served or find_elsewhere(name)  # wrapt's finder is now among the others


def _call_back_from(loader: "Any", name: str) -> None:
    def exec_module(module: "Any") -> None:
        del loader.exec_module
        _loading.add(name)
        try:
            loader.exec_module(module)
        finally:
            _loading.discard(name)
        for callback in _after.pop(name, ()):
            callback(module)

    loader.exec_module = exec_module


def _leave_to_wrapt(name: str) -> None:
    callbacks = _after.pop(name)
    try:
        from wrapt import register_post_import_hook
    except Exception as error:
        log_once("engine", f"{name} stays unpatched: no wrapt ({error!r}).")
        return
    for callback in callbacks:
        register_post_import_hook(callback, name)
