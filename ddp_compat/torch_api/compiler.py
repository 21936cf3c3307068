"""Keep our wrappers out of the way of torch.compile and TorchScript."""

import importlib
import sys
from typing import Any, List

import torch

from ..core import wrapping
from ..core.arguments import Args, Call, Kwargs

DYNAMO = "torch._dynamo"

is_compiling: Call = getattr(getattr(torch, "compiler", None), "is_dynamo_compiling", None) or (
    getattr(torch._utils, "is_compiling", bool)
)
_known_to_script: List[Call] = []  # its table holds only their ids


def never_trace(dynamo: Any, *packages: str) -> None:
    """Have dynamo run these as plain Python, as it does torch's own DDP."""
    rules = getattr(dynamo, "skipfiles", None) or importlib.import_module(DYNAMO + ".trace_rules")
    for package in packages:
        rules.add(package)
    # These are inlined where compiled code calls them, but never start a graph of their own.
    for code in (wrapping.WRAPPER_CODE, unless_compiling(bool).__code__, eager_only(bool).__code__):
        dynamo.eval_frame.skip_code(code)


def has_compiled() -> bool:
    """Return whether dynamo has compiled anything in this process."""
    return bool(getattr(sys.modules.get(DYNAMO + ".utils"), "counters", {}).get("stats"))


def unless_compiling(around: Call) -> Call:
    """Return an ``around`` that dynamo traces straight through to the original."""

    def choose(original: Call, args: Args, kwargs: Kwargs) -> Any:
        if is_compiling():
            return original(*args, **kwargs)
        return around(original, args, kwargs)

    return choose


def eager_only(hook: Call) -> Call:
    """Return a module hook that leaves nothing in a compiled graph."""

    def choose(*args: Any) -> None:
        if not is_compiling():
            hook(*args)

    return choose


def treat_as_original(replacement: Any) -> None:
    """Enter what ``Ledger.wrap`` returned in the tables that know torch's functions by identity."""
    original = replacement.__wrapped__
    folding = sys.modules.get(DYNAMO + ".variables.torch")  # loaded later, it finds ours itself
    for name in ("constant_fold_functions", "constant_fold_functions_need_guards"):
        table = getattr(folding, name, None)
        if isinstance(table, dict) and original in table:
            table[replacement] = table[original]
    builtins: Any = sys.modules.get("torch.jit._builtins") or sys.modules.get("torch.jit")
    # The newest releases are taking TorchScript out.
    operator = builtins._find_builtin(original) if hasattr(builtins, "_find_builtin") else None
    if operator is not None:
        _known_to_script.append(replacement)
        builtins._register_builtin(replacement, operator)
