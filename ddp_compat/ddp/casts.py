"""What happens around a cast. Nothing here communicates: the other ranks may not be there."""

from typing import Any, Callable, Dict, List, Tuple

import torch
from torch import Tensor, nn

from ..core.callsite import user_line
from ..torch_api import ddp, modules
from . import registry
from .peers import checksum
from .replica import Replica

_WIDTH = {torch.float32: 1, torch.float64: 2}  # each holds every value of the narrower floats


def around_cast(original: Callable[..., Any], args: Tuple[Any, ...], kwargs: Dict[str, Any]) -> Any:
    """Called for each layer in turn, children first, whichever module the user cast."""
    layer = args[0]
    owners = [r for r in list(registry.replicas.values()) if r.inventory.has_tensors_of(layer)]
    if not owners or "recast" not in registry.patches:
        return original(*args, **kwargs)
    for replica in owners:
        _prepare(replica, modules.own_parameters(layer))
    before = _types_in(layer)
    try:
        return original(*args, **kwargs)
    finally:
        if _types_in(layer) != before:
            for replica in owners:
                _note(replica, layer, [dtype for dtype, _ in before])


def _types_in(layer: nn.Module) -> List[Tuple[Any, Any]]:
    tensors = modules.own_parameters(layer) + modules.own_buffers(layer)
    return [(tensor.dtype, tensor.device) for tensor in tensors]


def _prepare(replica: Replica, parameters: List[Tensor]) -> None:
    wrapper = replica.wrapper()
    replica.listener.keep_handles([p for p in parameters if id(p) in replica.inventory.trained])
    if ddp.gradients_are_views(wrapper) or ddp.delayed_parameters(wrapper):
        # The cast swaps the memory under .grad, which here is the reducer's own view of a bucket.
        for parameter in parameters:
            if parameter.grad is not None:
                parameter.grad = parameter.grad.data


def _note(replica: Replica, layer: nn.Module, before: List[torch.dtype]) -> None:
    # Of "half ... float", name the first; of "double ... half" a step apart, the second.
    if not replica.cast_since_review or not replica.cast_line:
        replica.latest_cast_line = user_line()
    dtypes = [dtype for dtype, _ in _types_in(layer)]
    if any(id(p) in replica.inventory.trained for p in modules.own_parameters(layer)):
        replica.cast_traces[id(layer), 0] = None
        _note_loss(replica, (replica.steps, dtypes))
    elif _rounds_untrained(replica, layer, before, dtypes):
        _note_loss(replica, dtypes)
    else:
        replica.cast_line = replica.cast_line or replica.latest_cast_line
    if not replica.cast_traces:
        replica.cast_line = None
    replica.cast_since_review, replica.routine = True, False
    replica.inventory.note_cast()
    first = replica.inventory.first.parameter
    if not replica.armed and any(parameter is first for parameter in modules.own_parameters(layer)):
        replica.listener.listen_to([first])  # to notice training that bypasses the wrapper


def _note_loss(replica: Replica, description: Any) -> None:
    replica.cast_line = replica.latest_cast_line
    replica.cast_history = checksum((replica.cast_history, description))


def _rounds_untrained(
    replica: Replica, layer: nn.Module, before: List[torch.dtype], after: List[torch.dtype]
) -> bool:
    """Such a layer may be moved, or widened and put back, and that leaves no trace."""
    traces, rounds = replica.cast_traces, False
    for at, (old, new) in enumerate(zip(before, after)):
        key = id(layer), at
        original = traces.setdefault(key, old) if new != old else None
        if original == new:
            del traces[key]
        elif original is not None and not _is_wider(new, original):
            traces[key], rounds = None, True
    return rounds


def _is_wider(new: torch.dtype, old: torch.dtype) -> bool:
    return old.is_floating_point and _WIDTH.get(new, 0) > _WIDTH.get(old, 0)
