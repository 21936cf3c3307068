"""Read the arguments of a call that a patch has intercepted."""

import inspect
from typing import Any, Callable, Dict, Optional, Tuple

# The parameters of an ``around`` function.
Call = Callable[..., Any]
Args = Tuple[Any, ...]
Kwargs = Dict[str, Any]


def by_name(function: Call, args: Args, kwargs: Kwargs) -> Optional[Kwargs]:
    """Return the arguments by name, or None if the function is going to refuse them."""
    try:
        return dict(kwargs, **inspect.signature(function).bind(*args, **kwargs).arguments)
    except TypeError:
        return None
