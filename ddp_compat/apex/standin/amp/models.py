"""What ``initialize`` does to a model."""

import functools
import types
from typing import Any, Callable, Optional

import torch
from torch import nn

from ..fp16_utils.fp16util import convert_network
from ._amp_state import _amp_state
from .nested import map_floats
from .properties import Properties

_REPLACES = "_amp_replaces"  # on a method of ours: itself, and what it stands in front of


def is_half(model: nn.Module) -> bool:
    """Return whether an earlier ``initialize`` has cast the model to half."""
    return hasattr(model.state_dict, _REPLACES)


def check(model: nn.Module, properties: Properties) -> None:
    """Raise if the model is wrapped, or if the script has cast it to half."""
    if isinstance(model, (nn.parallel.DistributedDataParallel, nn.DataParallel)):
        raise RuntimeError(
            f"amp.initialize was given a {type(model).__name__}. Wrap the model that it returns."
        )
    if _amp_state.allow_incoming_model_not_fp32 or _amp_state.hard_override:
        return
    if is_half(model) and properties.cast_model_type == torch.float16:
        return
    for name, tensor in [*model.named_parameters(), *model.named_buffers()]:
        if tensor.dtype == torch.float16:
            raise RuntimeError(f"{name} is already float16. Leave the cast to amp.initialize.")


def prepare(model: nn.Module, properties: Properties, output_type: Optional[torch.dtype]) -> None:
    """Cast the weights, and have ``forward`` and ``state_dict`` cast what passes through them."""
    dtype = properties.cast_model_type or None
    if dtype is not None:
        output_type = output_type or torch.float32
        if properties.keep_batchnorm_fp32:
            convert_network(model, dtype)
        else:
            model.to(dtype)
    if dtype == torch.float16:
        for layer in model.modules():
            _override(layer, "state_dict", _state_in_float32)
    if output_type is not None:
        _override(model, "forward", functools.partial(_cast_around_forward, dtype, output_type))


def _override(layer: nn.Module, name: str, around: Callable[..., Any]) -> None:
    """Set a method on the instance: a deep copy rebinds it, and pickle, unlike a hook, drops it."""
    bound = getattr(layer, name)
    unbound = bound.__func__ if getattr(bound, "__self__", None) is layer else None
    ours, *earlier = getattr(unbound, _REPLACES, [layer])
    if ours is unbound:  # a second initialize takes the place of the first
        bound, unbound = earlier

    @functools.wraps(getattr(type(layer), name) if unbound is None else unbound)
    def method(self: nn.Module, *args: Any, **kwargs: Any) -> Any:
        return around(
            self, bound if unbound is None else types.MethodType(unbound, self), args, kwargs
        )

    method.__name__ = name
    setattr(method, _REPLACES, (method, None if unbound else bound, unbound))
    setattr(layer, name, types.MethodType(method, layer))


def _state_in_float32(
    layer: nn.Module, state_dict: Callable[..., Any], args: Any, kwargs: Any
) -> Any:
    state = state_dict(*args, **kwargs)
    prefix = args[1] if len(args) > 1 else kwargs.get("prefix", "")
    own = [*layer.named_parameters(recurse=False), *layer.named_buffers(recurse=False)]
    for key in (prefix + name for name, _ in own):
        if key in state and state[key].dtype == torch.float16:
            state[key] = state[key].float()
    return state


def _cast_around_forward(
    inputs: Optional[torch.dtype],
    outputs: torch.dtype,
    model: nn.Module,
    forward: Callable[..., Any],
    args: Any,
    kwargs: Any,
) -> Any:
    if inputs is not None:
        args, kwargs = map_floats(lambda item: item.to(inputs), (args, kwargs), batches=True)
    return map_floats(lambda item: item.to(outputs), forward(*args, **kwargs), batches=True)
