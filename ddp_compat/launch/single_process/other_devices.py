"""Lets a world of one use a device whose tensors gloo refuses, such as Apple's ``mps``.

One rank has nothing to exchange, so the wrapper and the collectives are the emulated ones there.
"""

import functools
from typing import Any, Iterable

import torch
import torch.distributed as dist

from ...core.arguments import Args, Call, Kwargs, with_parameters
from ...core.ledger import Ledger
from ...torch_api import compiler, groups
from . import collectives, emulation

_DDP = torch.nn.parallel.DistributedDataParallel
_GLOOS_DEVICES = {"cpu", "cuda"}


def apply(ledger: Ledger) -> None:
    """Wrap DDP's constructor and each collective."""
    ledger.wrap(_DDP, "__init__", _construct)
    for name, emulated in collectives.by_name().items():
        if hasattr(dist, name):
            around = compiler.unless_compiling(functools.partial(_collective, emulated))
            groups.wrap_function(ledger, name, around)


class DistributedDataParallel(emulation.DistributedDataParallel, _DDP):
    """The emulated wrapper, which ``isinstance`` still takes for torch's."""

    train = torch.nn.Module.train
    __setstate__ = torch.nn.Module.__setstate__

    def __getstate__(self) -> Any:
        return vars(self)


@with_parameters
def _construct(original: Call, self: Any, module: Any, *args: Any, **kwargs: Any) -> None:
    if not (isinstance(module, torch.nn.Module) and _is_refused(module.parameters())):
        original(self, module, *args, **kwargs)
        return
    kind: Any = type(self)
    ours = DistributedDataParallel
    self.__class__ = ours if kind is _DDP else type(kind.__name__, (kind, ours), {})
    ours.__init__(self, module, *args, **kwargs)


def _collective(emulated: Call, original: Call, args: Args, kwargs: Kwargs) -> Any:
    given = [*args, *kwargs.values()]
    given += [item for value in given if isinstance(value, list) for item in value]
    return (emulated if _is_refused(given) else original)(*args, **kwargs)


def _is_refused(values: Iterable[Any]) -> bool:
    """No back end takes ``mps``. Another device may have one, if the script has asked for it."""
    devices = {value.device.type for value in values if torch.is_tensor(value)} - _GLOOS_DEVICES
    if not devices or dist.get_world_size() > 1:
        return False
    return "mps" in devices or str(dist.get_backend()) == "gloo"
