"""Let TorchScript, torch.compile and ``with torch.device`` treat a wrapper as torch's function."""

import functools
import importlib
import sys
from typing import Any

import torch

from ..core.arguments import Args, Call, Kwargs
from .compiler import is_compiling, treat_as_original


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


def never_compile(dynamo: Any) -> None:
    """Have dynamo start no graph in what ``keeping_the_trace`` returns, or in what that calls."""
    frames, code = dynamo.eval_frame, keeping_the_trace(bool).__code__
    if hasattr(frames, "FrameExecStrategy"):
        skip = frames.FrameAction.SKIP
        frames.set_code_exec_strategy(code, frames.FrameExecStrategy(skip, skip))
    else:
        frames.skip_code(code)


def keeping_the_trace(around: Call) -> Call:
    """Return an ``around`` under which ``torch.jit.trace`` goes on after the original has raised.

    An operator that raises leaves the tracer switched off and a node without outputs. dynamo
    traces straight through to the original, as with ``unless_compiling``, which would cost a call.
    """
    tracing_state = getattr(torch._C, "_get_tracing_state", lambda: None)

    def choose(original: Call, args: Args, kwargs: Kwargs) -> Any:
        if is_compiling():
            return original(*args, **kwargs)
        state = tracing_state()
        if state is None:
            return around(original, args, kwargs)

        @functools.wraps(original)
        def attempt(*args: Any, **kwargs: Any) -> Any:
            try:
                return original(*args, **kwargs)
            except Exception:
                if tracing_state() is None:
                    vars(torch._C)["_set_tracing_state"](state)
                    *_, unfinished = state.graph().nodes()
                    unfinished.destroy()
                raise

        return around(attempt, args, kwargs)

    return choose
