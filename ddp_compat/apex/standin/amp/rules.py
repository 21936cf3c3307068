"""Turn apex's lists into rules for autocast, wherever autocast's own differ."""

from typing import Any, Dict, List

import torch

from ddp_compat.torch_api import autocast

from . import lists
from .nested import map_floats

HALVES = (torch.float16, torch.bfloat16)
_CELLS = "gru_cell lstm_cell rnn_relu_cell rnn_tanh_cell".split()
_RECURRENT_LAYERS = "gru lstm rnn_relu rnn_tanh".split()
_INTERPOLATIONS = """
    bicubic2d bilinear2d linear1d nearest1d nearest2d nearest3d trilinear3d
""".split()

# These functions are carried out by operators with other names. Those that have no operator,
# such as softmin, are built from others in the lists.
_OPERATORS = {
    "cross_entropy": ["cross_entropy_loss"],
    "grid_sample": ["grid_sampler"],
    "interpolate": ["upsample_" + mode for mode in _INTERPOLATIONS],
    "nll_loss": ["nll_loss_nd"],
    "norm": ["norm", "linalg_vector_norm"],
}


def _to_float(args: Any) -> Any:
    def widen(tensor: torch.Tensor) -> torch.Tensor:
        return tensor.float() if tensor.dtype in HALVES else tensor

    return map_floats(widen, args)


def _to_half(args: Any) -> Any:
    def narrow(tensor: torch.Tensor) -> torch.Tensor:
        half = autocast.half_type(autocast.real_device_type(tensor))
        return tensor if tensor.dtype == torch.float64 else tensor.to(half)

    return map_floats(narrow, args)


def _to_widest(args: Any) -> Any:
    return _to_float(args) if has_mixed_floats(args) else args


def _refuse_half(args: Any) -> Any:
    if any(getattr(argument, "dtype", None) in HALVES for argument in args):
        raise NotImplementedError(
            "Under O1, binary_cross_entropy and BCELoss refuse half-precision input, because its"
            " gradient overflows. Use BCEWithLogitsLoss on the values before the sigmoid, or call"
            " amp.register_float_function(torch, 'sigmoid') before amp.initialize."
        )
    return args


def has_mixed_floats(arguments: Any) -> bool:
    """Return whether the floating-point tensors among the arguments differ in dtype."""
    found: List[torch.Tensor] = []
    map_floats(lambda tensor: found.append(tensor), arguments)
    return len({tensor.dtype for tensor in found}) > 1


def _listed_casts() -> Dict[str, Any]:
    kinds = (("CASTS", _to_widest), ("FP32_FUNCS", _to_float), ("FP16_FUNCS", _to_half))
    return {
        name: cast
        for kind, cast in kinds
        for module in (lists.torch_overrides, lists.functional_overrides)
        for name in getattr(module, kind)
    }


# For grid_sample alone, CUDA's autocast has a rule that is not the list's.
_AUTOCAST_AGREES = dict(_listed_casts(), grid_sample=None)


def install(device_type: str, allow_banned: bool) -> autocast.Rules:
    """Make autocast follow the lists as they are now, until the result is removed."""
    rules = autocast.Rules(device_type)
    casts = _listed_casts()
    casts["binary_cross_entropy"] = _to_float if allow_banned else _refuse_half
    for name, cast in casts.items():
        replace = cast is not _AUTOCAST_AGREES.get(name)
        for operator in _OPERATORS.get(name, [name]):
            rules.add(operator, cast, replace)
    # CUDA's autocast casts whole layers further down, into the flat buffer that cuDNN wants.
    for operator in _CELLS + _RECURRENT_LAYERS * (device_type == "cpu"):
        rules.add(operator, _to_half)
    return rules
