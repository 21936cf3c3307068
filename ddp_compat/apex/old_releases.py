"""old-apex supplies the parts of torch that the apex of 2019 to 2025 used (NVIDIA/apex#1303).

Each hook first probes whether this apex and this torch need it.
"""

import importlib
import pathlib
import sys
import types
from typing import Any

import torch

from ..core.arguments import Call, with_parameters
from ..core.findings import SUPPLIED, Finding, deliver
from ..core.ledger import Ledger
from ..core.patch import NotNeeded
from ..torch_api import autograd, six
from . import installed


def _require_use_of(text: str) -> None:
    sources = pathlib.Path(str(installed.folder()), "amp").glob("*.py")
    if not any(text.encode() in source.read_bytes() for source in sources):
        raise NotNeeded(f"this apex does not use {text}")


def _report(what: str) -> None:
    cause, fix = f"This apex {what}.", "To fix the script, port it to torch.amp."
    deliver(Finding.here("old-apex", "apex-too-old", cause, fix, SUPPLIED), once_for=what)


def supply_six(_: None, ledger: Ledger) -> None:
    """Supply ``torch._six`` before apex imports it."""
    _require_use_of(six.NAME)
    six.supply("old-apex", ledger)


def repair_cast_cache(utils: Any, ledger: Ledger) -> None:
    """Serve the hits of O1's cache, on which apex reads an input that a cast no longer has."""
    _require_use_of("next_functions[1]")
    if autograd.inputs_of_a_cast() > 1:
        raise NotNeeded("a cast in this torch has the inputs that apex expects")

    @with_parameters
    def cached_cast(original: Call, cast_fn: Call, x: Any, cache: Any) -> Any:
        if isinstance(x, torch.Tensor) and x.requires_grad:
            cached = cache.get(x)
            if cached is not None and cached.requires_grad:
                _report("reads the second input of a cast, which in this torch has one")
                return cached
        return original(cast_fn, x, cache)

    ledger.wrap(utils, "cached_cast", cached_cast)


class _Backend(types.SimpleNamespace):
    """Takes the place of ``torch.nn.backends.backend``."""

    @property
    def FunctionBackend(self) -> type:
        _report("uses torch.nn.backends.backend, which this torch lacks")
        return _Backend  # O1 only asks whether what it patches is one of these, and nothing is


def supply_function_backend(_: Any, ledger: Ledger) -> None:
    """Supply ``torch.nn.backends.backend``."""
    _require_use_of("FunctionBackend")
    backends = sys.modules.get("torch.nn.backends") or importlib.import_module("torch.nn.backends")
    if hasattr(backends, "backend"):
        raise NotNeeded("this torch has torch.nn.backends.backend")
    ledger.set(backends, "backend", _Backend())


def tolerate_no_cuda(utils: Any, ledger: Ledger) -> None:
    """Answer for the apex of mid-2019, which parses CUDA's version even where torch has none."""
    if torch.version.cuda is not None or hasattr(utils, "is_cuda_enabled"):
        raise NotNeeded("this apex can tell the CUDA version")

    def get_cuda_version() -> Any:
        _report("asks for CUDA's version, and this torch was built without CUDA")
        return 10, 0, 0  # any that has half-precision bmm

    ledger.set(utils, "get_cuda_version", get_cuda_version)
