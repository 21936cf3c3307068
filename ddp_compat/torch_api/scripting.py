"""Let TorchScript, torch.compile and ``with torch.device`` treat a wrapper as torch's function."""

import importlib
import inspect
import sys
from typing import Any

import torch

from .compiler import treat_as_original


def can_wrap(owner: Any, function: Any) -> bool:
    """Return whether TorchScript can compile a call of ``function`` once it is wrapped.

    It compiles ``torch.nn.functional`` from source, and an old one cannot be led past a wrapper.
    """
    if owner is not torch.nn.functional or not hasattr(function, "__code__"):
        return True
    compile_function = getattr(sys.modules.get("torch.jit._recursive"), "try_compile_fn", None)
    if compile_function is None:
        return not hasattr(torch.jit, "script")
    return "__prepare_scriptable__" in compile_function.__code__.co_consts


def register(replacement: Any) -> None:
    """Enter what ``Ledger.wrap`` returned for a function wherever torch knows the original."""
    original = replacement.__wrapped__
    treat_as_original(replacement)
    replacement.__prepare_scriptable__ = lambda: original
    if hasattr(torch, "set_default_device"):
        factories = importlib.import_module("torch.utils._device")._device_constructors()
        if original in factories or replacement in factories:
            factories.update((original, replacement))


def never_compile(dynamo: Any, maker: Any) -> None:
    """Have dynamo start no graph in the functions that ``maker`` defines, or in what they call."""
    frames = dynamo.eval_frame
    for code in filter(inspect.iscode, maker.__code__.co_consts):
        if hasattr(frames, "FrameExecStrategy"):
            skip = frames.FrameAction.SKIP
            frames.set_code_exec_strategy(code, frames.FrameExecStrategy(skip, skip))
        else:
            frames.skip_code(code)


def is_tracing() -> bool:
    """Return whether ``torch.jit.trace`` is recording."""
    return bool(getattr(torch._C, "_get_tracing_state", bool)())
