"""``amp.initialize`` on wrapped models: unwrap, initialise, re-wrap the same object."""

import sys
from typing import Any, Callable, Dict, List, Tuple

from torch import nn

from ..core import findings, messages
from ..core.arguments import by_name
from ..core.callsite import user_line
from ..internals import autograd

_FIX = "To fix the script, call amp.initialize first and wrap the model that it returns."


def around_initialize(
    initialize: Callable[..., Any], args: Tuple[Any, ...], kwargs: Dict[str, Any]
) -> Any:
    given = args[0] if args else kwargs.get("models")
    models: List[Any] = given if isinstance(given, list) else [given]
    wrappers = [model for model in models if _is_wrapper(model)]
    if not wrappers or not _is_enabled(initialize, args, kwargs):
        return initialize(*args, **kwargs)

    kind = type(wrappers[0]).__name__
    mistake = f"{_on_rank()}{user_line()} gave amp.initialize a model already wrapped in {kind}."
    findings.report("amp-order", f"{mistake} {_FIX}", "It is being unwrapped and wrapped again.")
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


def _is_enabled(initialize: Any, args: Tuple[Any, ...], kwargs: Dict[str, Any]) -> bool:
    """Disabled, apex takes a wrapped model as it is."""
    arguments = by_name(initialize, args, kwargs)
    return arguments is not None and bool(arguments.get("enabled", True))


def _on_rank() -> str:
    import torch.distributed as dist

    return f"On rank {dist.get_rank()}, " if dist.is_available() and dist.is_initialized() else ""


def _dtypes(model: nn.Module) -> List[Any]:
    return [parameter.dtype for parameter in model.parameters()]


def _rewrap(wrapper: Any, mistake: str) -> None:
    if isinstance(wrapper, nn.DataParallel):
        _check_data_parallel(wrapper)
    elif isinstance(wrapper, nn.parallel.DistributedDataParallel):
        from ..replicas import explain, repair, tracking

        with tracking.replica_for(wrapper) as replica:
            if replica is not None:
                repair.meet_and_rewrap(
                    replica, wrapper, explain.Mistake("amp-order", mistake, _FIX)
                )
    else:
        _rewrap_nvidias(wrapper)


def _check_data_parallel(wrapper: Any) -> None:
    """It replicates the model on every call, so it has nothing to rebuild."""
    if len(wrapper.device_ids) > 1 and "forward" in vars(wrapper.module):
        messages.say(
            "amp-order",
            "O0, O2 and O3 cannot work with DataParallel on several devices, in either order: amp"
            " ties the model's forward method to the first device. Use opt_level='O1', or"
            " DistributedDataParallel with one process for each device.",
        )


def _rewrap_nvidias(wrapper: Any) -> None:
    """The last steps of the constructor of NVIDIA's own DistributedDataParallel, done again."""
    distributed: Any = sys.modules["apex.parallel.distributed"]
    parameters = list(wrapper.module.parameters())
    autograd.forget_accumulators(parameters)
    wrapper.active_params = []  # so that its next forward pass lays the buckets out afresh
    with autograd.requiring_grad([]):
        wrapper.create_hooks()
    distributed.flat_dist_call([p.data for p in parameters], distributed.dist.broadcast, (0,))
