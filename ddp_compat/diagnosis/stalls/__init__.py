"""stall: explain a hang in training, through the store and never through a collective."""

from typing import Any

from ...core.arguments import Args, Call, Kwargs
from ...core.ledger import Ledger
from ...ddp import taps
from ...torch_api import groups


def apply(torch: Any, ledger: Ledger) -> None:
    """Start the watchdog with each default process group. Its code loads with the first."""

    def load_watchdog() -> Any:
        from . import watchdog

        ledger.on_undo(watchdog.stop)
        return watchdog

    def around_init(init: Call, args: Args, kwargs: Kwargs) -> Any:
        return load_watchdog().around_init(init, args, kwargs)

    taps.use("stall", ledger)
    groups.wrap_function(ledger, "init_process_group", around_init)
    if torch.distributed.is_initialized():
        load_watchdog().start()
