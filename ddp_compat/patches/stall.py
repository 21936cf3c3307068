"""A job hangs in training, and no rank says where."""

from ..core.patch import Hook, Patch
from ._shared import around_init_process_group, track_wrappers_for

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from ..core.ledger import Ledger


def _apply(torch: "Any", ledger: "Ledger") -> None:
    track_wrappers_for("stall")(torch, ledger)
    from ..stalls import watchdog

    around_init_process_group(torch, ledger, watchdog.around_init)
    ledger.on_undo(watchdog.stop)
    if torch.distributed.is_initialized():
        watchdog.start()


PATCH = Patch("stall", Hook("torch", _apply))
