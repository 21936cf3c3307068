"""This is the row type of the tables of known errors."""

import re
import traceback
from types import FrameType
from typing import Callable, List, NamedTuple, Optional, Tuple, Union

from ...core.callsite import Line, user_frame


class Crash:
    """This is an uncaught error, with what a row may need to know of it."""

    def __init__(self, error: BaseException) -> None:
        self.error = error
        self.text = f"{type(error).__name__}: {error}"
        entries = list(traceback.walk_tb(error.__traceback__))
        self.frames: List[FrameType] = [frame for frame, _ in entries]  # outermost first
        users = user_frame(self.frames[-1]) if entries else None
        lines = [Line(f.f_code.co_filename, number) for f, number in entries if f is users]
        self.line: Optional[Line] = lines[-1] if lines else None


CauseAndFix = Tuple[str, str]


class KnownError(NamedTuple):
    """``pattern`` is searched for in ``Crash.text``. ``patch`` is the tag of the message.

    ``explanation`` is a cause and a fix, or a function that returns them, or returns None if the
    evidence shows that this row does not apply.
    """

    kind: str
    pattern: str
    explanation: Union[CauseAndFix, Callable[[Crash], Optional[CauseAndFix]]]
    patch: str = "explain"

    def explain(self, crash: Crash) -> Optional[CauseAndFix]:
        """Return the cause and the fix if this row is about the crash."""
        if not re.search(self.pattern, crash.text):
            return None
        return self.explanation(crash) if callable(self.explanation) else self.explanation
