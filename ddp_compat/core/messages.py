"""Messages go to the logger ``ddp_compat``, each once. These helpers word and send them."""

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Hashable, Iterable, Set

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
        logging.getLogger("ddp_compat").log(level, "%s", tagged(tag, text))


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
