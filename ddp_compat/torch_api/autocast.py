"""Add casting rules to autocast, and find the methods through which a custom backward runs.

A rule is a kernel at autocast's dispatch key. It therefore covers every spelling of an operator,
acts only where autocast is on, and leaves torch's Python functions to TorchScript as they are.
"""

import warnings
from typing import Any, Callable, Iterator, List, Tuple

import torch

Cast = Callable[[Tuple[Any, ...]], Any]

_torch: Any = torch
_KEYS = {"cpu": "AutocastCPU", "cuda": "AutocastCUDA"}
_TAKES_DEVICE_TYPE = hasattr(torch, "get_autocast_dtype")

CUSTOM_BACKWARD: Any = _torch.autograd.function.BackwardCFunction
CUSTOM_BACKWARD_METHODS = [
    name for name in ("apply", "apply_boxed") if name in vars(CUSTOM_BACKWARD)
]


def half_type(device_type: str) -> Any:
    """Return the dtype to which autocast lowers in this thread."""
    if _TAKES_DEVICE_TYPE:
        return torch.get_autocast_dtype(device_type)
    return (
        _torch.get_autocast_cpu_dtype() if device_type == "cpu" else torch.get_autocast_gpu_dtype()
    )


def real_device_type(tensor: torch.Tensor) -> str:
    """Return where the tensor is computed, which for a pretended GPU is the CPU."""
    return tensor.device.type


class Rules:
    """Holds rules for one type of device. Before torch 1.12 it can hold none."""

    def __init__(self, device_type: str) -> None:
        self._device_type, self._key = device_type, _KEYS.get(device_type)
        possible = self._key is not None and hasattr(torch, "library")
        self._library = _torch.library.Library("aten", "IMPL") if possible else None

    def add(self, operator: str, cast: Cast, replace: bool = False) -> None:
        """Pass an operator's arguments through ``cast``. torch's rule stays unless ``replace``."""
        if self._library is None:
            return
        for name, overload in _functional_overloads(operator):
            if f"{name.replace('::', '/')}/{self._key}" in _torch.library._impls:
                continue  # torch lets no second library replace a rule that is written in Python
            if replace or not _torch._C._dispatch_has_kernel_for_dispatch_key(name, self._key):
                with warnings.catch_warnings():
                    warnings.simplefilter("ignore")  # torch warns of a kernel that is replaced
                    self._library.impl(name, _kernel(overload, cast, self._device_type), self._key)

    def remove(self) -> None:
        """Bring torch's own rules back."""
        library, self._library = self._library, None
        if hasattr(library, "_destroy"):  # older releases do this when the last reference goes
            _torch.library.Library._destroy(library)


def _functional_overloads(operator: str) -> Iterator[Tuple[str, Any]]:
    packet = getattr(torch.ops.aten, operator, None)
    overloads: List[str] = packet.overloads() if packet is not None else []
    for overload in overloads:
        function = getattr(packet, overload)
        name = f"aten::{operator}" + ("" if overload == "default" else f".{overload}")
        # TorchScript has overloads of its own, for numbers and lists.
        if _torch._C._dispatch_has_kernel(name) and not function._schema.is_mutable:
            yield name, function


def _kernel(overload: Any, cast: Cast, device_type: str) -> Callable[..., Any]:
    def kernel(*args: Any, **kwargs: Any) -> Any:
        _set_enabled(device_type, False)
        try:
            return overload(*cast(args), **kwargs)
        finally:
            _set_enabled(device_type, True)

    return kernel


def _set_enabled(device_type: str, enabled: bool) -> None:
    if _TAKES_DEVICE_TYPE:
        torch.set_autocast_enabled(device_type, enabled)
    elif device_type == "cpu":
        torch.set_autocast_cpu_enabled(enabled)
    else:
        torch.set_autocast_enabled(enabled)
