"""Keep our frames out of the count by which ``warnings.warn`` finds the line to name."""

import _imp
import os

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable, TypeVar

    Function = TypeVar("Function", bound=Callable[..., Any])

# warnings.warn does not count a frame towards its stacklevel if the file's path contains this.
_SKIPPED_BY_WARNINGS = os.path.join("importlib._bootstrap", os.pardir)


def hidden_from_warnings(function: "Function") -> "Function":
    """Decorate a function of ours that stands on the stack between the user's code and torch's."""
    code = getattr(getattr(function, "func", function), "__code__", None)
    if code is not None and _SKIPPED_BY_WARNINGS not in code.co_filename:
        folder, name = os.path.split(code.co_filename)
        path = os.path.join(folder, _SKIPPED_BY_WARNINGS, name)
        _imp._fix_co_filename(code, path)  # type: ignore[attr-defined]
    return function
