"""``initialize``, and the saving and loading of amp's own checkpoint."""

import collections
from typing import Any, Dict, List, Optional

import torch
from torch import nn

from ddp_compat.core.findings import SUPPLIED, Finding, deliver

from . import handle
from . import models as amp_models
from . import optimizers as amp_optimizers
from ._amp_state import _amp_state, maybe_print
from .properties import Properties, properties_for
from .scaler import LossScaler


def initialize(
    models: Any,
    optimizers: Any = None,
    enabled: bool = True,
    opt_level: str = "O1",
    cast_model_type: Optional[torch.dtype] = None,
    patch_torch_functions: Optional[bool] = None,
    keep_batchnorm_fp32: Any = None,
    master_weights: Optional[bool] = None,
    loss_scale: Any = None,
    cast_model_outputs: Optional[torch.dtype] = None,
    num_losses: int = 1,
    verbosity: int = 1,
    min_loss_scale: Optional[float] = None,
    max_loss_scale: float = 2.0**24,
) -> Any:
    """Change models and optimizers in place for mixed precision, and return them as given."""
    _amp_state.verbosity = verbosity
    result = models if optimizers is None else (models, optimizers)
    if not enabled:
        _amp_state.opt_properties = Properties()
        return result
    properties = properties_for(
        opt_level,
        cast_model_type=cast_model_type,
        patch_torch_functions=patch_torch_functions,
        keep_batchnorm_fp32=keep_batchnorm_fp32,
        master_weights=master_weights,
        loss_scale=loss_scale,
    )
    models = models if isinstance(models, list) else [models]
    optimizers = (
        optimizers if isinstance(optimizers, list) else [optimizers] * (optimizers is not None)
    )
    _check(models, optimizers, properties)

    _amp_state.opt_properties = properties
    bounds: Any = dict(min_loss_scale=min_loss_scale, max_loss_scale=max_loss_scale)
    _amp_state.loss_scalers = [
        LossScaler(properties.loss_scale, **bounds) for _ in range(num_losses)
    ]
    for model in models:
        amp_models.prepare(model, properties, cast_model_outputs)
    for optimizer in optimizers:
        if properties.cast_model_type and not properties.master_weights and optimizer.state:
            optimizer.load_state_dict(optimizer.state_dict())  # which casts it like the weights
        amp_optimizers.prepare(optimizer, bool(properties.master_weights))
    if properties.patch_torch_functions:
        handle.start_casting(_devices(models))
    options = ", ".join(f"{name}={value}" for name, value in properties.options.items())
    maybe_print("amp: " + options, rank0=True)
    return result


def _check(models: List[Any], optimizers: List[Any], properties: Properties) -> None:
    for optimizer in optimizers:
        amp_optimizers.check(optimizer, bool(properties.master_weights))
    for model in models:
        if not isinstance(model, nn.Module):
            raise TypeError("models must be a model or a list of models.")
        amp_models.check(model, properties)
    if any(map(amp_optimizers.is_prepared, optimizers)) or any(map(amp_models.is_half, models)):
        cause = "amp.initialize was called again on what it had prepared, which apex refuses."
        fix = "To fix the script, call it once, before the first fit."
        deliver(Finding.here("apex-standin", "amp-initialized-twice", cause, fix, SUPPLIED))


def _devices(models: List[nn.Module]) -> List[Any]:
    """Return where to cast. Like apex, leave the CPU alone, unless the models are there."""
    found = {parameter.device for model in models for parameter in model.parameters()}
    return [d for d in found if d.type != "cpu"] or ["cpu"] + ["cuda"] * torch.cuda.is_available()


def _scalers() -> List[LossScaler]:
    """Return the loss scalers, of which there are none while amp is disabled."""
    return getattr(_amp_state, "loss_scalers", [])


def state_dict(destination: Optional[Dict[str, Any]] = None) -> Dict[str, Any]:
    """Return each loss scaler's scale, and its count of steps without an overflow."""
    state: Dict[str, Any] = collections.OrderedDict() if destination is None else destination
    for number, scaler in enumerate(_scalers()):
        state[f"loss_scaler{number}"] = {
            "loss_scale": scaler._loss_scale,
            "unskipped": scaler._unskipped,
        }
    return state


def load_state_dict(state_dict: Dict[str, Any]) -> None:
    """Restore the loss scalers from what ``state_dict`` returned."""
    unexpected = [key for key in state_dict if "loss_scaler" not in key]
    if unexpected:
        raise RuntimeError(f"Unexpected keys in amp's state_dict: {unexpected}")
    if len(state_dict) != len(_scalers()):
        print(f"Warning: amp has {len(_scalers())} loss scalers, its checkpoint {len(state_dict)}.")
    for scaler, saved in zip(_scalers(), state_dict.values()):
        scaler._loss_scale, scaler._unskipped = saved["loss_scale"], saved["unskipped"]
