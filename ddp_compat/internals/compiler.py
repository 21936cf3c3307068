"""torch.compile and TorchScript, which know some of torch's functions by identity."""

import functools
import importlib
import sys
from typing import Any, Callable, List

import torch

Function = Callable[..., Any]

MODULE = "torch._dynamo"

_is_compiling = getattr(getattr(torch, "compiler", None), "is_dynamo_compiling", None)
_is_compiling = _is_compiling or getattr(torch._utils, "is_compiling", bool)
_known_to_script: List[Function] = []  # its table holds only their ids


def never_trace(dynamo: Any, *modules: str) -> None:
    """Have dynamo run these as plain Python, as it does torch's own DDP."""
    rules = getattr(dynamo, "skipfiles", None) or importlib.import_module(MODULE + ".trace_rules")
    for module in modules:
        rules.add(module)


def skipped_when_compiling(wrapper: Function, original: Function) -> Function:
    """For a function that compiled code may call. This file must therefore stay traceable."""

    @functools.wraps(wrapper)
    def choose(*args: Any, **kwargs: Any) -> Any:
        if _is_compiling():  # type: ignore[misc]
            return original(*args, **kwargs)
        return wrapper(*args, **kwargs)

    # If dynamo is loaded already, its tables of functions to fold hold only the original.
    folding = sys.modules.get(MODULE + ".variables.torch")
    for name in ("constant_fold_functions", "constant_fold_functions_need_guards"):
        table = getattr(folding, name, None)
        if isinstance(table, dict) and original in table:
            table[choose] = table[original]
    return choose


def scripted_like(wrapper: Function, original: Function) -> Function:
    builtins: Any = sys.modules.get("torch.jit._builtins") or sys.modules.get("torch.jit")
    # The newest releases are taking TorchScript out.
    operator = builtins._find_builtin(original) if hasattr(builtins, "_find_builtin") else None
    if operator is not None:
        _known_to_script.append(wrapper)
        builtins._register_builtin(wrapper, operator)
    return wrapper
