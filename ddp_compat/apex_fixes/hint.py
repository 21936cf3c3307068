"""One line for a script that dies for want of apex. One that falls back hears nothing."""

import atexit
import re
import sys
import traceback
from typing import Optional

from ..core import messages
from ..core.callsite import module_of
from ..core.ledger import Ledger

# The last two follow an ImportError that was swallowed, here or in a worker.
_WANTS_APEX = re.compile(
    r"No module named 'apex|from 'apex'|module 'apex' has no|install (NVIDIA.{0,3})?apex"
    r"|name '(amp|apex)' is not defined",
    re.IGNORECASE,
)


def when_dying_for_apex(ledger: Ledger) -> None:
    atexit.register(_at_exit)
    ledger.on_undo(lambda: atexit.unregister(_at_exit))


def _at_exit() -> None:
    if _wants_apex(getattr(sys, "last_value", None)):
        messages.say(
            "apex-standin",
            "This script needs NVIDIA's apex. To run it on a stand-in (torch 1.10 or later), use"
            " python -m ddp_compat --enable apex-standin, or set DDP_COMPAT_ENABLE=apex-standin.",
        )


def _wants_apex(error: Optional[BaseException]) -> bool:
    if error is None:
        return False
    # PyPI's unrelated apex fails in its own imports.
    inside = any(module_of(frame) == "apex" for frame, _ in traceback.walk_tb(error.__traceback__))
    if inside or _WANTS_APEX.search(str(error)):
        return True
    return isinstance(error, ImportError) and _wants_apex(error.__cause__ or error.__context__)
