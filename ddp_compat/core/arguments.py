"""Read the arguments of a call that a patch has intercepted.

A handler that acts on arguments declares them, under ``with_parameters``. ``by_name`` is for one
that must pass the call on as it was made, or whose function has moved its parameters about between
releases.
"""

import inspect
from typing import Any, Callable, Dict, Optional, Tuple

# The parameters of an ``around`` function.
Call = Callable[..., Any]
Args = Tuple[Any, ...]
Kwargs = Dict[str, Any]


def with_parameters(handler: Call) -> Call:
    """Make an ``around`` of a handler that takes the original and then the original's parameters.

    A call that does not fit them goes to the original, so that the error is the original's own::

        @with_parameters
        def barrier(original, group=None, async_op=False, device_ids=None):
            return original(group, async_op)
    """

    def around(original: Call, args: Args, kwargs: Kwargs) -> Any:
        try:
            return handler(original, *args, **kwargs)
        except TypeError as error:
            if error.__traceback__ and error.__traceback__.tb_next:  # the handler was entered
                raise
        return original(*args, **kwargs)

    return around


def by_name(function: Call, args: Args, kwargs: Kwargs) -> Optional[Kwargs]:
    """Return the arguments by name, or None if the function is going to refuse them."""
    try:
        return dict(kwargs, **inspect.signature(function).bind(*args, **kwargs).arguments)
    except TypeError:
        return None
