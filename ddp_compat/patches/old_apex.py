"""The apex of 2019 to 2025 leans on parts of torch that have since changed (NVIDIA/apex#1303)."""

from ..core import apex_kinds, versions
from ..core.patch import Hook, Patch

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable

    from ..core.ledger import Ledger


def _mend(name: str) -> "Callable[[Any, Ledger], None]":
    def apply(module: "Any", ledger: "Ledger") -> None:
        from ..apex_fixes import old_releases

        getattr(old_releases, name)(module, ledger)

    return apply


_WITH_AMP = (apex_kinds.WITH_AMP,)
_UTILS = "apex.amp.utils"

PATCH = Patch(
    "old-apex",
    Hook("apex", _mend("supply_six"), versions.NO_CONTAINER_ABCS, _WITH_AMP, before=True),
    Hook(_UTILS, _mend("mend_cast_cache"), versions.CAST_HAS_ONE_INPUT, _WITH_AMP),
    Hook(_UTILS, _mend("supply_function_backend"), versions.NO_FUNCTION_BACKEND, _WITH_AMP),
    Hook(_UTILS, _mend("tolerate_no_cuda"), apex=_WITH_AMP),
)
