"""Load the stand-in's files under apex's names, as real modules with real specs."""

import importlib
import importlib.util
import os
import sys
from importlib.machinery import BuiltinImporter, ModuleSpec
from typing import Any, Dict, List, Optional

from ..core import apex_kinds
from ..core.ledger import Ledger

_REMOVED_BY_NVIDIA = ("fp16_utils", "parallel", "amp")


class _Finder:
    def __init__(self, folders: Dict[str, str]) -> None:
        self._folders = folders

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Optional[ModuleSpec]:
        if name not in self._folders:
            return None
        source = os.path.join(self._folders[name], "__init__.py")
        return importlib.util.spec_from_file_location(name, source)


def _serve(folders: Dict[str, str], ledger: Ledger) -> None:
    finders: List[Any] = sys.meta_path
    finder = _Finder(folders)
    # After the import hooks, which must see these modules load, and before the search of sys.path.
    finders.insert(finders.index(BuiltinImporter), finder)
    ledger.on_undo(lambda: finders.remove(finder))


def whole_package(ledger: Ledger) -> None:
    if apex_kinds.installed() != apex_kinds.STANDIN:
        for name in [name for name in sys.modules if name.partition(".")[0] == "apex"]:
            del sys.modules[name]
    _serve({"apex": apex_kinds.STANDIN_FOLDER}, ledger)


def missing_parts(apex: Any, ledger: Ledger) -> None:
    missing = [
        part for part in _REMOVED_BY_NVIDIA if not apex_kinds.has_part(apex.__path__[0], part)
    ]
    _serve(
        {"apex." + part: os.path.join(apex_kinds.STANDIN_FOLDER, part) for part in missing}, ledger
    )
    for part in missing:
        importlib.import_module("apex." + part)
