"""cluster: under srun or mpirun, ``init_process_group`` fails for want of RANK and WORLD_SIZE."""

from typing import Any

from ..core.arguments import Args, Call, Kwargs
from ..core.ledger import Ledger
from ..torch_api import groups


def apply(torch: Any, ledger: Ledger) -> None:
    """Wrap ``init_process_group``. The rest loads at its first call."""

    def around_init(init: Call, args: Args, kwargs: Kwargs) -> Any:
        with ledger.contained():
            from .cluster_ranks import completed_arguments

            arguments = completed_arguments(init, args, kwargs, ledger)
            if arguments is not None:
                args, kwargs = (), arguments
        return init(*args, **kwargs)

    groups.wrap_function(ledger, "init_process_group", around_init)
