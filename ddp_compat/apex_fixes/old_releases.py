"""What an old apex expects of torch. Each mend looks first at whether this apex needs it."""

import collections.abc
import importlib
import importlib.machinery
import importlib.util
import math
import pathlib
import sys
import types
from typing import Any, Callable, Dict, Tuple

import torch

from ..core import apex_kinds
from ..core.ledger import Ledger
from ..core.patch import NotNeeded

_SIX = "torch._six"
_SIX_NAMES = {
    "container_abcs": collections.abc,
    "string_classes": (str, bytes),
    "int_classes": int,
    "inf": math.inf,
    "nan": math.nan,
    "PY3": True,
}


def _amp_mentions(text: bytes) -> bool:
    sources = pathlib.Path(str(apex_kinds.folder()), "amp").glob("*.py")
    return any(text in source.read_bytes() for source in sources)


def supply_six(_: None, ledger: Ledger) -> None:
    if not _amp_mentions(_SIX.encode()):
        raise NotNeeded(f"this apex does not use {_SIX}")
    if _SIX not in sys.modules and importlib.util.find_spec(_SIX) is None:
        sys.modules[_SIX] = importlib.util.module_from_spec(
            importlib.machinery.ModuleSpec(_SIX, None)
        )
        ledger.on_undo(lambda: sys.modules.pop(_SIX, None))
        ledger.set(torch, "_six", sys.modules[_SIX])
    six = importlib.import_module(_SIX)
    for name, value in _SIX_NAMES.items():
        if not hasattr(six, name):
            ledger.set(six, name, value)


def mend_cast_cache(utils: Any, ledger: Ledger) -> None:
    """On a cache hit, apex checks the second input of a cast that now has only one."""
    if not _amp_mentions(b"next_functions[1]"):
        raise NotNeeded("this apex does not inspect its cached casts")

    def around(original: Callable[..., Any], args: Tuple[Any, ...], kwargs: Dict[str, Any]) -> Any:
        if len(args) == 3 and isinstance(args[1], torch.Tensor) and args[1].requires_grad:
            cached = args[2].get(args[1])
            if cached is not None and cached.requires_grad:
                return cached
        return original(*args, **kwargs)

    ledger.wrap(utils, "cached_cast", around)


def supply_function_backend(_: Any, ledger: Ledger) -> None:
    """O1 asks of everything that it patches whether it is one of these. Nothing is, any more."""
    if not _amp_mentions(b"FunctionBackend"):
        raise NotNeeded("this apex does not use torch.nn.backends")
    backends = sys.modules.get("torch.nn.backends") or importlib.import_module("torch.nn.backends")
    ledger.set(backends, "backend", types.SimpleNamespace(FunctionBackend=type("Unused", (), {})))


def tolerate_no_cuda(utils: Any, ledger: Ledger) -> None:
    """The apex of mid-2019 parses CUDA's version on import, even where torch has none."""
    if torch.version.cuda is not None or hasattr(utils, "is_cuda_enabled"):
        raise NotNeeded("this apex can tell the CUDA version")
    ledger.set(utils, "get_cuda_version", lambda: (10, 0, 0))  # any that has half-precision bmm
