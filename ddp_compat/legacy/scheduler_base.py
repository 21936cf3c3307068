"""Let torch's schedulers pass for an ``_LRScheduler``, where a failed test would raise.

That was their base class up to torch 1.13. It is now an empty subclass of ``LRScheduler``.
"""

import ast
import functools
import sys
from types import FrameType
from typing import Any, Callable, List, Optional

from ..core import source
from ..core.ledger import Ledger
from ..core.missing import serve_attributes
from ..torch_api.removed import OLD_SCHEDULER_BASE as NAME


def restore(schedulers: Any, ledger: Ledger, report: Callable[[], None]) -> None:
    """Give a more lenient class to each file that demands the old one, and to no other."""
    old = vars(schedulers).get(NAME)
    if old is None or issubclass(schedulers.StepLR, old):
        return

    class Lenient(type):
        def __instancecheck__(cls, value: Any) -> bool:
            if cls is not lenient:
                return super().__instancecheck__(value)
            if isinstance(value, old) or not isinstance(value, schedulers.LRScheduler):
                return isinstance(value, old)
            asker = sys._getframe(1)
            demanded = ledger.open and asker.f_lineno in _demands(asker.f_code.co_filename)
            if demanded:
                report()
            return demanded

        def __eq__(cls, other: object) -> bool:
            """Code that searches a scheduler's bases for the old class finds today's."""
            return other is cls or (cls is lenient and other in (old, schedulers.LRScheduler))

        def __hash__(cls) -> int:
            return hash(old)

    def find(_: str, frame: FrameType) -> Any:
        return lenient if _demands(frame.f_code.co_filename) else old

    lenient = Lenient(NAME, (old,), {"__module__": old.__module__})
    serve_attributes(schedulers, [NAME], find, ledger)
    delattr(schedulers, NAME)
    ledger.on_undo(lambda: setattr(schedulers, NAME, old))


@functools.lru_cache(maxsize=None)
def _demands(path: str) -> List[int]:
    """Return the lines of a file at which a false ``isinstance(x, _LRScheduler)`` raises."""
    nodes = source.nodes(path) if NAME in source.text(path) else []
    return [
        test.lineno
        for test in map(_required_by, nodes)
        if isinstance(test, ast.Call) and _mentions(test.func, "isinstance")
        if _mentions(test, NAME)
    ]


def _required_by(node: Any) -> Optional[ast.AST]:
    """Return the condition without which a statement raises, if it has one."""
    if isinstance(node, ast.Assert):
        return node.test
    if not isinstance(node, ast.If):
        return None
    if isinstance(node.test, ast.UnaryOp) and isinstance(node.test.op, ast.Not):
        return node.test.operand if isinstance(node.body[-1], ast.Raise) else None
    return node.test if node.orelse and isinstance(node.orelse[-1], ast.Raise) else None


def _mentions(tree: ast.AST, name: str) -> bool:
    return any(name == getattr(node, "attr", getattr(node, "id", "")) for node in ast.walk(tree))
