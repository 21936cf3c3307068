"""What several patches do when torch arrives."""

from ..core.patch import NotNeeded

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable

    from ..core.ledger import Around, Ledger


def require_distributed(torch: "Any") -> None:
    if not torch.distributed.is_available():
        raise NotNeeded("this torch was built without distributed support")


def track_wrappers_for(patch: str) -> "Callable[[Any, Ledger], None]":
    def apply(torch: "Any", ledger: "Ledger") -> None:
        require_distributed(torch)
        from ..replicas import tracking

        tracking.use(patch, ledger)

    return apply


def around_init_process_group(torch: "Any", ledger: "Ledger", around: "Around") -> None:
    require_distributed(torch)
    dist = torch.distributed
    ledger.wrap(dist, "init_process_group", around, also_in=dist.distributed_c10d)
