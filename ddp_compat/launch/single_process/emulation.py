"""On a torch built without ``torch.distributed``, supply what a world of one needs of it."""

import contextlib
from typing import Any, Iterator, List, Optional

import torch
import torch.distributed as dist
from torch.nn.parallel.scatter_gather import scatter_kwargs

from ...core.arguments import Args, Call, Kwargs
from ...core.callsite import SCRIPT, caller, module_of, who_asks
from ...core.findings import RAISED, Finding, as_error
from ...core.ledger import Ledger
from .. import dist_guard
from ..variables import number_in
from . import collectives


def apply(ledger: Ledger) -> None:
    """Add the functions and the wrapper."""
    dist_guard.fill_in_distributed(torch, ledger)  # the constants, in case that patch is off
    world = _World()
    functions = {name: getattr(world, name) for name in vars(_World) if not name.startswith("_")}
    for name, function in {**functions, **collectives.by_name()}.items():
        ledger.set(dist, name, function)
    ledger.wrap(dist, "is_available", _around_is_available)
    for module in (torch.nn.parallel, torch.nn.parallel.distributed):
        ledger.set(module, "DistributedDataParallel", DistributedDataParallel)


def _around_is_available(ask: Call, args: Args, kwargs: Kwargs) -> Any:
    """Say yes to the script and the sampler. torch and libraries would import what is not there."""
    asker = caller()
    is_sampler = module_of(asker) == "torch.utils.data.distributed"
    is_main = module_of(asker) == "__main__"  # even if it is installed
    return is_sampler or is_main or who_asks(asker) == SCRIPT or ask(*args, **kwargs)


class _World:
    """Each public method stands in for the function of ``torch.distributed`` with its name."""

    def __init__(self) -> None:
        self._backend: Optional[str] = None

    def init_process_group(
        self,
        backend: Optional[str] = None,
        init_method: Any = None,
        timeout: Any = None,
        world_size: int = -1,
        *args: Any,
        **kwargs: Any,
    ) -> None:
        size = number_in("WORLD_SIZE") if world_size == -1 else world_size
        if size not in (None, 1):
            cause = f"The script asks for {size} ranks, but this torch has no distributed support."
            fix = "Have it ask for one rank, or install a build that has it."
            finding = Finding.here("single-process", "no-distributed-build", cause, fix, RAISED)
            raise as_error(finding)
        self._backend = str(backend or "gloo").lower()

    def destroy_process_group(self, group: Any = None) -> None:
        if group is None:
            self._backend = None

    def is_initialized(self) -> bool:
        return self._backend is not None

    def get_backend(self, group: Any = None) -> str:
        return self._backend or "gloo"

    def get_rank(self, group: Any = None) -> int:
        return 0

    def get_world_size(self, group: Any = None) -> int:
        return 1

    def get_global_rank(self, group: Any, group_rank: int) -> int:
        return 0

    def get_group_rank(self, group: Any, global_rank: int) -> int:
        return 0

    def get_process_group_ranks(self, group: Any) -> List[int]:
        return [0]

    def new_group(self, *args: Any, **kwargs: Any) -> object:
        return object()


class DistributedDataParallel(torch.nn.Module):
    """Holds the model as ``module`` and moves its inputs. One rank has nothing to reduce."""

    def __init__(
        self,
        module: torch.nn.Module,
        device_ids: Any = None,
        output_device: Any = None,
        dim: int = 0,
        *args: Any,
        **kwargs: Any,
    ) -> None:
        torch.nn.Module.__init__(self)  # a subclass may have torch's wrapper as its next base
        self.module = module
        self.device_ids, self.output_device, self.dim = device_ids, output_device, dim
        self.require_backward_grad_sync = True

    def forward(self, *inputs: Any, **kwargs: Any) -> Any:
        first = next(self.module.parameters(), None)
        if self.device_ids and first is not None and first.device.type == "cuda":
            moved = scatter_kwargs(inputs, kwargs, [first.device.index], self.dim)
            inputs, kwargs = (moved[0][0], moved[1][0]) if moved[0] else (inputs, kwargs)
        return self.module(*inputs, **kwargs)

    @contextlib.contextmanager
    def no_sync(self) -> Iterator[None]:
        yield

    @contextlib.contextmanager
    def join(self, *args: Any, **kwargs: Any) -> Iterator[None]:
        yield
