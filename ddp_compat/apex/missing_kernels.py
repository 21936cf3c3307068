"""Where NVIDIA's apex lacks its compiled extensions, its fused classes give way to the stand-in's.

Without them those classes import, and then raise when they are constructed.
"""

import functools
import importlib
import sys
from typing import Any

from ..core.findings import SUPPLIED, Finding, deliver
from ..core.ledger import Ledger
from . import installed

# For each package, this has the extension that it needs and the stand-in's module of its classes.
_PACKAGES = {
    "apex.optimizers": ("amp_C", "optimizers"),
    "apex.normalization": ("fused_layer_norm_cuda", "normalization.fused_layer_norm"),
}


def fall_back(ledger: Ledger) -> bool:
    """Replace the classes whose extension does not load, and return whether there are any."""
    replaced = False
    for package, (extension, ours) in _PACKAGES.items():
        if installed.has_part(str(installed.folder()), package.partition(".")[2]):
            try:
                importlib.import_module(extension)
            except ImportError as error:
                ledger.after_import(package, functools.partial(_replace, ours, str(error)))
                replaced = True
    return replaced


def _replace(ours: str, reason: str, package: Any, ledger: Ledger) -> None:
    standins = vars(importlib.import_module(f"{__package__}.standin.{ours}"))
    for name, theirs in list(vars(package).items()):
        if isinstance(theirs, type) and name in standins:
            replacement = _under_their_name(standins[name], theirs, reason)
            for module in {package, sys.modules[theirs.__module__]}:
                ledger.set(module, name, replacement)


def _under_their_name(ours: Any, theirs: type, reason: str) -> type:
    """Return a subclass of ours that pickles as NVIDIA's class, and reports its use."""

    @functools.wraps(ours.__init__)
    def __init__(self: Any, *args: Any, **kwargs: Any) -> None:
        cause = f"{theirs.__name__} needs an extension of apex that does not load ({reason})."
        fix = "To use NVIDIA's kernels, build apex with --cpp_ext and --cuda_ext for this torch."
        supplied = SUPPLIED, "The stand-in's is used."
        finding = Finding.here("apex-standin", "apex-kernels-missing", cause, fix, *supplied)
        deliver(finding, once_for=theirs.__name__)
        ours.__init__(self, *args, **kwargs)

    return type(theirs.__name__, (ours,), {"__module__": theirs.__module__, "__init__": __init__})
