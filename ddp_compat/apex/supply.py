"""apex-standin loads the stand-in's files under apex's names, as real modules with real specs.

NVIDIA removed apex.amp (NVIDIA/apex#1912, huggingface/transformers#38095).
"""

import importlib
import importlib.util
import os
import sys
from importlib.machinery import BuiltinImporter, ModuleSpec
from typing import Any, Dict, List, Optional

from ..core import findings, versions
from ..core.arguments import Args, Call, Kwargs
from ..core.ledger import Ledger
from ..core.patch import NotNeeded
from . import installed, missing_kernels

_REMOVED_BY_NVIDIA = ("fp16_utils", "parallel", "amp")


class _Finder:
    """Finds the stand-in's folders under apex's names."""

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


def whole_package(_: None, ledger: Ledger) -> None:
    """Have ``import apex`` find the stand-in."""
    versions.require_torch(versions.NATIVE_AMP)
    if installed.kind() != installed.STANDIN:
        for name in [name for name in sys.modules if name.partition(".")[0] == "apex"]:
            del sys.modules[name]
    _serve({"apex": installed.STANDIN_FOLDER}, ledger)


def missing_parts(apex: Any, ledger: Ledger) -> None:
    """Give NVIDIA's apex the modules that it no longer has, and what it has no kernels for."""
    versions.require_torch(versions.NATIVE_AMP)
    lacks_kernels = missing_kernels.fall_back(ledger)
    if installed.kind() == installed.WITHOUT_AMP:
        _serve_removed_modules(apex, ledger)
    elif not lacks_kernels:
        raise NotNeeded(f"found {installed.WITH_AMP}")


def _serve_removed_modules(apex: Any, ledger: Ledger) -> None:
    missing = [
        part for part in _REMOVED_BY_NVIDIA if not installed.has_part(apex.__path__[0], part)
    ]
    _serve(
        {"apex." + part: os.path.join(installed.STANDIN_FOLDER, part) for part in missing}, ledger
    )
    for part in missing:
        importlib.import_module("apex." + part)
    ledger.wrap(apex.amp, "initialize", _report_use, also_in=[apex.amp.frontend])


def _report_use(initialize: Call, args: Args, kwargs: Kwargs) -> Any:
    cause, fix = "The installed apex has no amp.", "To fix the script, port it to torch.amp."
    supplied = findings.SUPPLIED, "The stand-in's is used."
    findings.deliver(
        findings.Finding.here("apex-standin", "apex-amp-removed", cause, fix, *supplied)
    )
    return initialize(*args, **kwargs)
