"""single-process: a distributed script that no launcher has started runs as a world of one."""

from typing import Any, Dict

from ...core.ledger import Ledger
from ...core.patch import NotNeeded
from .. import exports, schedulers
from ..address import free_port
from ..variables import Unusable, text_of
from ..world import sign_of_several_ranks
from .yielding import ALONE


def apply(_: Any, ledger: Ledger) -> None:
    """Export the variables of rank 0 of 1, and patch torch once it is imported."""
    try:
        sign = sign_of_several_ranks()
    except Unusable as unusable:
        unusable.explain_once_torch_loads("single-process", ledger)
        return
    if sign is not None:
        if schedulers.scheduler() and exports.exported().get("WORLD_SIZE") == "1":
            exports.withdraw()  # they are those of the process that ran srun or mpirun
        raise NotNeeded(f"this is one of several ranks: {sign}")
    wanted = dict(ALONE, MASTER_PORT=str(free_port()))
    values: Dict[str, Any] = {name: value for name, value in wanted.items() if not text_of(name)}
    if "RANK" in values or not text_of("MASTER_ADDR"):
        values["MASTER_ADDR"] = "127.0.0.1"
    exports.export(values, ledger)
    ledger.after_import("torch", _patch_torch)


def _patch_torch(torch: Any, ledger: Ledger) -> None:
    from . import batch_norm, emulation, other_devices, real_group

    if torch.distributed.is_available():
        real_group.apply(ledger)
        other_devices.apply(ledger)
    else:
        emulation.apply(ledger)
    batch_norm.apply(ledger)
