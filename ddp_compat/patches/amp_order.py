"""``amp.initialize`` refuses a wrapped model (pytorch/vision#1119, NVIDIA/apex#1364)."""

from ..core.patch import Hook, NotNeeded, Patch
from ._shared import track_wrappers_for

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from ..core.ledger import Ledger


def _apply(amp: "Any", ledger: "Ledger") -> None:
    if not hasattr(amp, "initialize"):
        raise NotNeeded("this apex has no amp.initialize")
    from ..apex_fixes.wrapped_models import around_initialize

    ledger.wrap(amp, "initialize", around_initialize, also_in=getattr(amp, "frontend", None))


PATCH = Patch(
    "amp-order",
    Hook("apex.amp", _apply),
    # To know each wrapper's communication hook.
    Hook("torch", track_wrappers_for("amp-order"), supporting=True),
)
