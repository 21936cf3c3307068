"""This is the code of the rows for the standard library and PyYAML."""

import collections.abc
import inspect
import numbers
import sys
import time
from functools import partial
from typing import Any, Hashable, NamedTuple, Optional

from ..core.arguments import Args, Call, Kwargs

clock = time.perf_counter if sys.platform == "win32" else time.process_time


class ArgSpec(NamedTuple):
    args: Any
    varargs: Any
    keywords: Any
    defaults: Any


def getargspec(func: Any) -> ArgSpec:
    """Describe the parameters. Annotations, which torch's functions have gained, are ignored."""
    return ArgSpec(*inspect.getfullargspec(func)[:4])


def despite_annotations(original: Call, args: Args, kwargs: Kwargs) -> Call:
    """Answer as our ``getargspec`` does, on a Python that still has its own."""
    return partial(getargspec, *args, **kwargs)


def gcd(a: Any, b: Any) -> Any:
    """Return the greatest common divisor, with the sign of ``b`` unless that is zero."""
    return gcd(b, a % b) if b else a


def _changing(
    original: Call, args: Args, kwargs: Kwargs, name: str, change: Call
) -> Optional[Call]:
    bound = inspect.signature(original).bind(*args, **kwargs)
    value = change(bound.arguments[name])
    if value is None:
        return None
    bound.arguments[name] = value
    return partial(original, *bound.args, **bound.kwargs)


sample_of_set = partial(
    _changing,
    name="population",
    change=lambda items: tuple(items) if isinstance(items, collections.abc.Set) else None,
)
# The generator took the hash as an unsigned number.
seed_with_hash = partial(
    _changing,
    name="a",
    change=lambda a: hash(a) % (2 * sys.maxsize + 2) if isinstance(a, Hashable) else None,
)


def shuffle_with(original: Call, args: Args, kwargs: Kwargs) -> Call:
    """Swap each item, from the last, with one at or before it that ``random`` picks."""
    items, random = args[0], args[1] if len(args) > 1 else kwargs["random"]

    def shuffle() -> None:
        for last in range(len(items) - 1, 0, -1):
            other = int(random() * (last + 1))
            items[last], items[other] = items[other], items[last]

    return shuffle if random is not None else partial(original, items)


def with_integer_bounds(original: Call, args: Args, kwargs: Kwargs) -> Optional[Call]:
    """Convert floats that have no fraction."""
    if kwargs or any(isinstance(each, numbers.Real) and float(each) % 1 for each in args):
        return None
    return partial(original, *(int(a) if hasattr(a, "is_integer") else a for a in args))


def without_encoding(original: Call, args: Args, kwargs: Kwargs) -> Call:
    """Drop the keyword."""
    return partial(original, *args, **{k: v for k, v in kwargs.items() if k != "encoding"})


def with_full_loader(original: Call, args: Args, kwargs: Kwargs) -> Call:
    """Pass the loader that was the default in PyYAML 5."""
    return partial(original, *args, Loader=sys.modules["yaml"].FullLoader, **kwargs)
