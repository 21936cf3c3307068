"""rendezvous: ``init_process_group`` waits for ever, or fails, and does not say why."""

from typing import Any

from ..core.arguments import Args, Call, Kwargs
from ..core.ledger import Ledger
from ..torch_api import groups


def apply(torch: Any, ledger: Ledger) -> None:
    """Wrap ``init_process_group``. The checks load at its first call."""
    groups.wrap_function(ledger, "init_process_group", _around_init)


def _around_init(init: Call, args: Args, kwargs: Kwargs) -> Any:
    from .rendezvous_checks import explained

    return explained(init, args, kwargs)
