"""What the user is told: warnings of the logger ``ddp_compat``, each cause once."""

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Hashable, Iterable, Set

_said: "Set[Hashable]" = set()


def tagged(patch: str, text: str) -> str:
    return f"[ddp_compat {patch}] {text}"


def say(patch: str, text: str, cause: "Hashable" = None) -> None:
    """Warn, unless this cause (by default, this text) has been reported already."""
    import logging

    key = (patch, text if cause is None else cause)
    if key not in _said:
        _said.add(key)
        logging.getLogger("ddp_compat").warning("%s", tagged(patch, text))


def add_to_error(error: BaseException, patch: str, text: str) -> None:
    """Explain inside the exception, so that a script which catches it hears nothing."""
    if len(error.args) == 1 and isinstance(error.args[0], str):
        error.args = (f"{error.args[0]}\n{tagged(patch, text)}",)
    else:
        say(patch, text)


def ranks_text(ranks: "Iterable[int]") -> str:
    """``rank 3``, or ``ranks 0-2, 5``."""
    ordered = sorted(ranks)
    starts = [rank for at, rank in enumerate(ordered) if at == 0 or ordered[at - 1] != rank - 1]
    ends = [rank for at, rank in enumerate(ordered, 1) if ordered[at : at + 1] != [rank + 1]]
    spans = (str(start) if start == end else f"{start}-{end}" for start, end in zip(starts, ends))
    return ("rank " if len(ordered) == 1 else "ranks ") + ", ".join(spans)


def some_of(names: "Iterable[str]", shown: int = 3) -> str:
    names = list(names)
    rest = f" and {len(names) - shown} more" if len(names) > shown else ""
    return ", ".join(names[:shown]) + rest
