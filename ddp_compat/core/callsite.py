"""Find the user's own code on a stack."""

import functools
import os
import sys
from types import FrameType, ModuleType
from typing import Iterator, List, NamedTuple, Optional

_PLUMBING = ("ddp_compat", "torch", "apex", "wrapt", "importlib")
_STANDARD_LIBRARY = os.path.dirname(os.__file__) + os.sep


class Line(NamedTuple):
    """This is a place in the user's code. It prints as ``file.py:15``."""

    file: str
    number: int

    def __str__(self) -> str:
        return f"{self.file}:{self.number}"


def stack(frame: Optional[FrameType]) -> Iterator[FrameType]:
    """Yield ``frame`` and its callers."""
    while frame is not None:
        yield frame
        frame = frame.f_back


def line_of(frame: FrameType) -> Line:
    """Return the line that a frame is at. Another thread's can be between two lines."""
    return Line(frame.f_code.co_filename, frame.f_lineno or frame.f_code.co_firstlineno)


def module_of(frame: FrameType) -> str:
    """Return the name of the module whose code the frame runs."""
    return str(frame.f_globals.get("__name__"))


@functools.lru_cache(maxsize=1024)
def _distance(module: str, path: str) -> int:
    """Return 0 for the user's code, 1 for a library, 2 for what is never the culprit."""
    if module.partition(".")[0] in _PLUMBING or path.startswith("<frozen"):
        return 2
    if "site-packages" in path or "dist-packages" in path:
        return 1
    return 2 if path.startswith(_STANDARD_LIBRARY) else 0


def user_frame(innermost: Optional[FrameType] = None) -> FrameType:
    """Return the innermost frame of the user's code, or else of the library that called torch."""
    nearest, least = innermost or sys._getframe(1), 2
    for frame in stack(nearest):
        distance = _distance(module_of(frame), frame.f_code.co_filename)
        if distance == 0:
            return frame
        if distance < least:
            nearest, least = frame, distance
    return nearest


def user_line(innermost: Optional[FrameType] = None) -> Line:
    """Return the line that ``user_frame`` is at."""
    return line_of(user_frame(innermost))


def users_files() -> List[str]:
    """Return the source file of each imported module that is the user's own."""
    modules = [
        (name, module) for name, module in list(sys.modules.items()) if type(module) is ModuleType
    ]
    paths = [(name, vars(module).get("__file__") or "") for name, module in modules]
    return [path for name, path in paths if path.endswith(".py") and _distance(name, path) == 0]
