"""These errors come from the lack of NVIDIA's apex."""

import re
from typing import Optional

from ...apex import installed
from ...core.callsite import module_of
from .known import CauseAndFix, Crash, KnownError

# The last two follow an ImportError that was swallowed, here or in a worker.
_WANTS_APEX = re.compile(
    r"No module named 'apex|from 'apex'|module 'apex' has no|install (NVIDIA.{0,3})?apex"
    r"|name '(amp|apex)' is not defined",
    re.IGNORECASE,
)


def _wants_apex(crash: Crash) -> bool:
    # PyPI's unrelated apex fails in its own imports.
    if any(module_of(frame) == "apex" for frame in crash.frames) or _WANTS_APEX.search(crash.text):
        return True
    earlier = crash.error.__cause__ or crash.error.__context__
    return isinstance(crash.error, ImportError) and bool(earlier and _wants_apex(Crash(earlier)))


def _missing_apex(crash: Crash) -> Optional[CauseAndFix]:
    if not _wants_apex(crash) or installed.kind() not in (installed.ABSENT, installed.UNRELATED):
        return None
    return (
        "This script needs NVIDIA's apex.",
        "To run it on a stand-in (torch 1.10 or later), use python -m ddp_compat --enable"
        " apex-standin, or set DDP_COMPAT_ENABLE=apex-standin.",
    )


ROWS = (KnownError("apex-missing", "", _missing_apex, "apex-standin"),)
