"""``init_process_group`` waits for ever, or fails, and does not say why."""

from ..core.patch import Hook, Patch
from ._shared import around_init_process_group

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from ..core.ledger import Ledger


def _around(original: "Any", args: "Any", kwargs: "Any") -> "Any":
    from ..launch.rendezvous import explained

    return explained(original, args, kwargs)


def _apply(torch: "Any", ledger: "Ledger") -> None:
    around_init_process_group(torch, ledger, _around)


PATCH = Patch("rendezvous", Hook("torch", _apply))
