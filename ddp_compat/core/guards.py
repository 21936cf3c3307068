"""Tell code that needs a feature from code that only tests for it, and can do without."""

import ast
import builtins
import dis
import functools
from types import FrameType
from typing import List, Optional, Tuple

from . import source
from .callsite import module_of, stack

_SPELLED_OUT = ("LOAD_ATTR", "LOAD_METHOD", "IMPORT_FROM", "IMPORT_NAME")
_IMPORT_SYSTEM = ("importlib", "_frozen_importlib", "wrapt.")
_EXITS = ("exit", "_exit", "quit")


def caller(frame: FrameType, *skipped: str) -> FrameType:
    """Return the first frame, going outwards, that is not ours, importlib's or in ``skipped``."""
    prefixes = ("ddp_compat.", *_IMPORT_SYSTEM, *skipped)
    return next((f for f in stack(frame) if not module_of(f).startswith(prefixes)), frame)


def importers(frame: FrameType) -> List[FrameType]:
    """Return the frames further out that are waiting for an import to finish."""
    inside = (f for f in stack(frame) if module_of(f).startswith(_IMPORT_SYSTEM))
    return [f.f_back for f in inside if f.f_back is not None]


def instruction(frame: FrameType) -> str:
    """Return the name of the instruction that the frame is running."""
    names = (dis.opname[code] for code in frame.f_code.co_code[frame.f_lasti :: 2])
    return next(name for name in names if name != "EXTENDED_ARG")


def probes_attribute(frame: FrameType) -> bool:
    """Return whether the frame looks an attribute up in a call such as ``hasattr``, or a guard."""
    name = instruction(frame)
    missing = ImportError if name.startswith("IMPORT") else AttributeError
    return name not in _SPELLED_OUT or survives(frame, missing)


def only_looks_for_module(frame: FrameType) -> bool:
    """Return whether the frame that calls a finder serves ``find_spec``, and not an import."""
    return frame.f_back is None or frame.f_back.f_code.co_name != "_find_and_load_unlocked"


def survives(frame: FrameType, error: type) -> bool:
    """Return whether the frame would catch this error at its current line, and then go on.

    Without the source, the answer is no.
    """
    return any(
        first <= frame.f_lineno <= last and issubclass(error, caught)
        for first, last, caught in _guards(frame.f_code.co_filename)
        if first >= frame.f_code.co_firstlineno  # not a guard around the function's definition
    )


@functools.lru_cache(maxsize=None)
def _guards(path: str) -> List[Tuple[int, int, Tuple[type, ...]]]:
    """Return the first line, the last line and the errors of each guarded block in a file."""
    found = []
    for node in source.nodes(path):
        if isinstance(node, ast.Try):
            caught = [handler.type for handler in node.handlers if not _gives_up(handler)]
        elif isinstance(node, ast.With):
            calls = [item.context_expr for item in node.items]
            suppress = [c for c in calls if isinstance(c, ast.Call) and _name(c) == "suppress"]
            caught = [argument for call in suppress for argument in call.args]
        else:
            continue
        last = source.last_line(node.body[-1])
        found.append((node.lineno, last, tuple(c for each in caught for c in _classes(each))))
    return found


def _name(node: ast.AST) -> str:
    node = getattr(node, "func", node)
    return str(getattr(node, "attr", None) or getattr(node, "id", ""))


def _gives_up(handler: ast.ExceptHandler) -> bool:
    last = handler.body[-1]
    exits = isinstance(last, ast.Expr) and _name(last.value) in _EXITS
    return exits or any(isinstance(node, (ast.Raise, ast.Assert)) for node in ast.walk(handler))


def _classes(caught: Optional[ast.AST]) -> List[type]:
    if caught is None:
        return [BaseException]
    named = [getattr(builtins, _name(node), None) for node in getattr(caught, "elts", [caught])]
    return [each for each in named if isinstance(each, type)]
