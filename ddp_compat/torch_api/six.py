"""``torch._six`` held aliases for Python 2 and 3. It lost names from torch 1.9, and went in 2.0."""

import collections.abc
import importlib
import importlib.util
import math
import sys
import types
from typing import Any

from ..core.findings import SUPPLIED, Finding, deliver
from ..core.ledger import Ledger
from ..core.patch import NotNeeded

NAME = "torch._six"
_ALIASES = {
    "container_abcs": collections.abc,
    "string_classes": (str, bytes),
    "int_classes": int,
    "inf": math.inf,
    "nan": math.nan,
    "PY3": True,
}


def supply(patch: str, ledger: Ledger) -> None:
    """Supply the module, or the names that it has lost. Each use of one is a finding."""
    if NAME not in sys.modules and importlib.util.find_spec(NAME) is None:
        ledger.provide_module(types.ModuleType(NAME))
    six = importlib.import_module(NAME)
    if _ALIASES.keys() <= vars(six).keys():
        raise NotNeeded(f"this torch has {NAME}")

    class WithAliases(types.ModuleType):
        def __getattr__(self, name: str) -> Any:
            if name not in _ALIASES:
                raise AttributeError(f"module {NAME!r} has no attribute {name!r}")
            cause, fix = f"This torch has no {NAME}.{name}.", "Use Python's own name for it."
            deliver(Finding.here(patch, "torch-six", cause, fix, SUPPLIED), once_for=name)
            return _ALIASES[name]

    if type(six) is types.ModuleType:  # else another patch has done this
        six.__class__ = WithAliases
        ledger.on_undo(lambda: setattr(six, "__class__", types.ModuleType))
