"""Words messages, and sends each once to the logger ``ddp_compat``."""

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable, Hashable, Iterable, Set

_logged: "Set[Hashable]" = set()


def tagged(patch: str, text: str) -> str:
    """Put the name of the patch before a message."""
    return f"[ddp_compat {patch}] {text}"


def was_logged(tag: str, key: "Hashable") -> bool:
    """Return whether ``log_once`` has been given this key."""
    return (tag, key) in _logged


def log_once(tag: str, text: str, key: "Hashable" = None, level: int = 30) -> None:
    """Log a warning, unless one with this key (by default, this text) has been logged already."""
    import logging

    key = (tag, text if key is None else key)
    if key not in _logged:
        _logged.add(key)
        _harmlessly(logging.getLogger("ddp_compat").log, level, "%s", tagged(tag, text))


def show(text: str, stream: "Any") -> None:
    """Write a line of the launcher's, in one piece, since the ranks write there too."""
    if stream is not None:
        _harmlessly(stream.write, text + "\n")


def _harmlessly(write: "Callable[..., object]", *args: "Any") -> None:
    """Call ``write``, and drop what a full disk or a closed pipe does not take.

    Python would keep that in the stream's buffer, fail again at exit, and end with status 120.
    """
    import contextlib

    # A stream that is stuck already holds the script's own output, whose loss must still show.
    streams = [stream for stream in (sys.stdout, sys.stderr) if _flushes(stream)]
    with contextlib.suppress(OSError, ValueError):
        write(*args)
    for stream in streams:
        if not _flushes(stream):
            with contextlib.suppress(OSError, ValueError, AttributeError):
                _empty_buffer(stream)


def _flushes(stream: "Any") -> bool:
    try:
        stream.flush()
    except Exception:  # the script may have put anything there
        return False
    return True


def _empty_buffer(stream: "Any") -> None:
    descriptor = stream.fileno()
    with open(os.devnull, "wb") as nowhere, open(os.dup(descriptor), "wb") as real:
        os.dup2(nowhere.fileno(), descriptor)
        _flushes(stream)
        os.dup2(real.fileno(), descriptor)


def ranks_text(ranks: "Iterable[int]") -> str:
    """Return ``rank 3``, or ``ranks 0-2, 5``."""
    ordered = sorted(ranks)
    starts = [rank for at, rank in enumerate(ordered) if at == 0 or ordered[at - 1] != rank - 1]
    ends = [rank for at, rank in enumerate(ordered, 1) if ordered[at : at + 1] != [rank + 1]]
    spans = (str(start) if start == end else f"{start}-{end}" for start, end in zip(starts, ends))
    return ("rank " if len(ordered) == 1 else "ranks ") + ", ".join(spans)


def some_of(names: "Iterable[str]", shown: int = 3) -> str:
    """Return the first few names, and how many more there are."""
    names = list(names)
    rest = f" and {len(names) - shown} more" if len(names) > shown else ""
    return ", ".join(names[:shown]) + rest
