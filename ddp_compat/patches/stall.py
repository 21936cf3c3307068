"""A job hangs in training, and no rank says where."""

from ..core.patch import Hook, Patch
from ._shared import around_init_process_group, track_wrappers_for

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from ..core.ledger import Ledger


def _apply(torch: "Any", ledger: "Ledger") -> None:
    def load_watchdog() -> "Any":
        from ..stalls import watchdog

        ledger.on_undo(watchdog.stop)
        return watchdog

    track_wrappers_for("stall")(torch, ledger)
    around_init_process_group(torch, ledger, lambda *call: load_watchdog().around_init(*call))
    if torch.distributed.is_initialized():
        load_watchdog().start()


PATCH = Patch("stall", Hook("torch", _apply))
