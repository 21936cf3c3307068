"""Tells the command line from a list of the script's own, as in ``parse_args([])``."""

import collections
import sys
from typing import Any, Deque, List, Sequence

from .flag import SPELLINGS

_leftovers: Deque[List[str]] = collections.deque(maxlen=16)


def is_source_of(words: Sequence[Any]) -> bool:
    """Return whether the words are the command line, a part of it, or it with additions.

    Slices, filters and leftovers hold the very strings of ``sys.argv``, which a literal does not.
    An empty list has none, and counts if the command line is empty or a parser has left it over.
    """
    typed = sys.argv[1:]
    if list(words) == typed or any(words is each for each in _leftovers):
        return True
    passed_on = [word for word in words if any(word is each for each in typed)]
    return (
        any(word.startswith("--") for word in passed_on)
        or (bool(passed_on) and len(passed_on) in (len(words), len(typed)))
        or any(str(word).startswith(SPELLINGS) and word in typed for word in words)
    )


def left_over(words: List[str]) -> None:
    """Note the list in which a parser handed back the rest of the command line."""
    _leftovers.append(words)
