"""cluster, when it is named: the script has torchrun's variables from its first line."""

import contextlib
from typing import Any, Dict

from ..core.ledger import Ledger
from ..core.patch import NotNeeded
from . import exports, schedulers
from .cluster_ranks import unset_ranks
from .variables import Unusable, text_of


def apply(_: Any, ledger: Ledger) -> None:
    """Export each variable that the scheduler's own imply, unless a launcher has set them."""
    source = schedulers.scheduler()
    if source is None:
        raise NotNeeded("neither srun nor mpirun started this process")
    exports.withdraw()  # what an ancestor exported may be from before srun or mpirun
    if text_of("RANK") and text_of("WORLD_SIZE") and text_of("LOCAL_RANK"):
        raise NotNeeded("the launcher's variables are set")
    try:
        values: Dict[str, Any] = unset_ranks(source)
    except Unusable as unusable:
        unusable.explain_once_torch_loads("cluster", ledger)
        return
    if not text_of("MASTER_PORT"):
        values["MASTER_PORT"] = schedulers.master_port(source)
    if not text_of("MASTER_ADDR"):
        with contextlib.suppress(Unusable):  # init_process_group says so, if it needs one
            values["MASTER_ADDR"] = schedulers.master_address(source)
    exports.export(values, ledger)
