"""The arguments of a call that a patch has intercepted."""

import inspect
from typing import Any, Dict, Optional, Tuple


def by_name(
    function: Any, args: Tuple[Any, ...], kwargs: Dict[str, Any]
) -> Optional[Dict[str, Any]]:
    """None if they do not fit the function, which is left to refuse them in its own words."""
    try:
        return dict(kwargs, **inspect.signature(function).bind(*args, **kwargs).arguments)
    except TypeError:
        return None
