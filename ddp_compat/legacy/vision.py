"""Stand-ins for the names that torchvision has removed."""

import importlib
import math
from typing import Any, Dict, List, Sequence

_models: Any = importlib.import_module("torchvision.models")


def _urls(family: str) -> Dict[str, str]:
    names = _models.list_models(include=f"*{family}*", module=_models)
    return {name: _models.get_model_weights(name).IMAGENET1K_V1.url for name in names}


RESNET_URLS, VGG_URLS, DENSENET_URLS = map(_urls, ("resne", "vgg", "densenet"))


def new_empty_tensor(x: Any, shape: Sequence[int]) -> Any:
    """Return an uninitialised tensor like ``x``."""
    return x.new_empty(shape)


def output_size(dim: int, input: Any, size: Any, scale_factor: Any) -> List[int]:
    """Return the last ``dim`` sizes of the result of ``interpolate``."""
    if size is not None:
        return list(size)
    factors = scale_factor if isinstance(scale_factor, (list, tuple)) else [scale_factor] * dim
    return [math.floor(length * factor) for length, factor in zip(input.shape[2:], factors)]
