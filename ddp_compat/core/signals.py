"""Recognise an error from a signal handler, which can interrupt our code but is the job's own."""

from .wrapping import WrappedAttribute

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, List, Set

    from .wrapping import Call

_signal: "Any" = __import__("_signal")  # ``signal`` loads enum
_replaced: "Set[Any]" = set()  # the code of former handlers: one may reset its signal, then raise
_noted_for: "List[object]" = []


def note_replaced_handlers(ledger: "Any") -> None:
    """Keep the code of each handler that is replaced, until every such ledger is undone."""
    wrapped = WrappedAttribute.all_for(_signal, "signal", ())[0]
    if not _noted_for:
        wrapped.add(_LAYER)
    _noted_for.append(ledger)

    def stop() -> None:
        _noted_for.remove(ledger)
        if not _noted_for:
            wrapped.remove(_LAYER)

    ledger.on_undo(stop)


def raised_by_handler(error: BaseException) -> bool:
    """Return whether the error has passed through the code of a signal handler."""
    handlers = _replaced | {_code_of(_signal.getsignal(n)) for n in range(1, _signal.NSIG)}
    entry = error.__traceback__
    while entry is not None and entry.tb_frame.f_code not in handlers:
        entry = entry.tb_next
    return entry is not None


def _noting(original: "Call", args: "Any", kwargs: "Any") -> "Any":
    previous = original(*args, **kwargs)
    _replaced.add(_code_of(previous))
    return previous


_LAYER = (0, _noting)


def _code_of(handler: "Any") -> "Any":
    from functools import partial

    while isinstance(handler, partial):
        handler = handler.func
    return getattr(handler, "__code__", None) or getattr(type(handler).__call__, "__code__", None)
