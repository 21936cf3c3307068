"""``torch.distributed.is_initialized`` is missing from some builds (NVIDIA/apex#620, #429)."""

from ..core.patch import Hook, NotNeeded, Patch

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from ..core.ledger import Ledger


def _fill_in_distributed(torch: "Any", ledger: "Ledger") -> None:
    if torch.distributed.is_available():
        raise NotNeeded("this torch has distributed support")
    from ..launch.placeholders import placeholders

    for name, value in placeholders().items():
        if not hasattr(torch.distributed, name):
            ledger.set(torch.distributed, name, value)


class _IsDistributedNow:
    def __bool__(self) -> bool:
        import torch.distributed as dist

        return dist.is_available() and dist.is_initialized() and dist.get_world_size() > 1


def _ask_at_call_time(state: "Any", ledger: "Ledger") -> None:
    """Until November 2019 apex set this flag from WORLD_SIZE, once, while importing."""
    if not isinstance(getattr(state, "distributed", None), bool):
        raise NotNeeded("this apex asks torch whether it is distributed")
    ledger.set(state, "distributed", _IsDistributedNow())


PATCH = Patch(
    "dist-guard",
    Hook("torch", _fill_in_distributed),
    Hook("apex.amp._amp_state", _ask_at_call_time),
)
