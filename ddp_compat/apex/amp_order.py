"""amp-order unwraps a wrapped model, initialises amp, and re-wraps the same object.

apex refuses a wrapped model (pytorch/vision#1119, NVIDIA/apex#1364).
"""

import sys
from typing import Any, List

from torch import nn

from ..core.arguments import Args, Call, Kwargs, by_name
from ..core.findings import EXPLAINED, REPAIRED, Finding, deliver
from ..core.ledger import Ledger
from ..core.patch import NotNeeded
from ..torch_api import autograd


def apply(amp: Any, ledger: Ledger) -> None:
    """Wrap ``amp.initialize``."""
    if not hasattr(amp, "initialize"):
        raise NotNeeded("this apex has no amp.initialize")
    ledger.wrap(amp, "initialize", _around_initialize, also_in=[getattr(amp, "frontend", None)])


def _around_initialize(initialize: Call, args: Args, kwargs: Kwargs) -> Any:
    given = args[0] if args else kwargs.get("models")
    models: List[Any] = given if isinstance(given, list) else [given]
    wrappers = [model for model in models if _is_wrapper(model)]
    if not wrappers or not _is_enabled(initialize, args, kwargs):
        return initialize(*args, **kwargs)

    mistake = Finding.here(
        "amp-order",
        "amp-after-wrap",
        f"amp.initialize was given a model already wrapped in {type(wrappers[0]).__name__}.",
        "To fix the script, call amp.initialize first and wrap the model that it returns.",
        REPAIRED,
        "It is being unwrapped and wrapped again.",
    )
    deliver(mistake)
    inner = [model.module if _is_wrapper(model) else model for model in models]
    unwrapped = inner if isinstance(given, list) else inner[0]
    if args:
        args = (unwrapped, *args[1:])
    else:
        kwargs = dict(kwargs, models=unwrapped)

    before = [_dtypes(wrapper) for wrapper in wrappers]
    try:
        result = initialize(*args, **kwargs)
    except Exception:
        for wrapper, dtypes in zip(wrappers, before):
            if _dtypes(wrapper) != dtypes:  # it failed after its cast
                _rewrap(wrapper, mistake)
        raise
    for wrapper in wrappers:
        _rewrap(wrapper, mistake)
    # apex changes models in place, so what it returns is what it was given.
    return (given, *result[1:]) if isinstance(result, tuple) else given


def _is_wrapper(model: Any) -> bool:
    apex_wrapper = getattr(sys.modules.get("apex.parallel"), "DistributedDataParallel", ())
    return isinstance(model, (nn.parallel.DistributedDataParallel, nn.DataParallel, apex_wrapper))


def _is_enabled(initialize: Any, args: Args, kwargs: Kwargs) -> bool:
    """Return whether amp is enabled. If it is not, apex takes a wrapped model as it is."""
    arguments = by_name(initialize, args, kwargs)
    return arguments is not None and bool(arguments.get("enabled", True))


def _dtypes(model: nn.Module) -> List[Any]:
    return [parameter.dtype for parameter in model.parameters()]


def _rewrap(wrapper: Any, mistake: Finding) -> None:
    if isinstance(wrapper, nn.DataParallel):
        _check_data_parallel(wrapper)
    elif isinstance(wrapper, nn.parallel.DistributedDataParallel):
        from ..ddp import taps

        taps.rewrap(wrapper, mistake)
    else:
        _rewrap_nvidias(wrapper)


def _check_data_parallel(wrapper: Any) -> None:
    """Explain what cannot work. DataParallel replicates on every call, so needs no rebuild."""
    if len(wrapper.device_ids) > 1 and "forward" in vars(wrapper.module):
        cause = (
            "O0, O2 and O3 cannot work with DataParallel on several devices, in either order: amp"
            " ties the model's forward method to the first device."
        )
        fix = "Use opt_level='O1', or DistributedDataParallel with one process for each device."
        deliver(Finding.here("amp-order", "amp-with-data-parallel", cause, fix, EXPLAINED))


def _rewrap_nvidias(wrapper: Any) -> None:
    """Repeat the last steps of the constructor of NVIDIA's own DistributedDataParallel."""
    distributed: Any = sys.modules["apex.parallel.distributed"]
    parameters = list(wrapper.module.parameters())
    autograd.forget_accumulators(parameters)
    wrapper.active_params = []  # so that its next forward pass lays the buckets out afresh
    with autograd.requiring_grad([]):
        wrapper.create_hooks()
    distributed.flat_dist_call([p.data for p in parameters], distributed.dist.broadcast, (0,))
