"""Functions that create a tensor accept a GPU, and record where the tensor is meant to be."""

from typing import Any, Optional

import torch
from torch import Tensor

from ..core.arguments import Args, Call, Kwargs, with_parameters
from ..core.ledger import Ledger
from ..torch_api import devices
from . import callers, gpus, placement, seeds, tensor_types

_FUNCTIONS = """
    arange as_tensor asarray bartlett_window blackman_window empty empty_like empty_permuted
    empty_strided eye from_file full full_like hamming_window hann_window kaiser_window linspace
    logspace normal ones ones_like rand rand_like randint randint_like randn randn_like randperm
    range scalar_tensor sparse_bsc_tensor sparse_bsr_tensor sparse_compressed_tensor
    sparse_coo_tensor sparse_csc_tensor sparse_csr_tensor tensor tril_indices triu_indices zeros
    zeros_like
""".split()
_METHODS = "new new_empty new_empty_strided new_full new_ones new_tensor new_zeros".split()
_SHARING_MEMORY = ("as_tensor", "asarray")


def apply(ledger: Ledger) -> None:
    """Wrap every factory, and the mode that supplies a default device."""
    if devices.DEFAULT_DEVICE_MODE is not None:
        ledger.wrap(devices.DEFAULT_DEVICE_MODE, "__torch_function__", _supply_default_device)
    for name in _FUNCTIONS:
        devices.wrap_operator(ledger, torch, name, _convert if name in _SHARING_MEMORY else _create)
    for name in ("fftfreq", "rfftfreq"):
        devices.wrap_operator(ledger, torch.fft, name, _create)
    devices.wrap_operator(ledger, torch.nested, "nested_tensor", _create)
    for name in ("from_numpy", "frombuffer"):
        devices.wrap_operator(ledger, torch, name, _adopt)
    for name in _METHODS:
        ledger.wrap(Tensor, name, _create)


@with_parameters
def _create(
    create: Call, *args: Any, device: Any = None, pin_memory: bool = False, **options: Any
) -> Any:
    if device is None:
        tensor = create(*args, **options)
        if pin_memory:
            return placement.record(tensor, placement.PINNED)
        return _in_default_place(tensor, args, options)
    place = placement.PINNED if pin_memory else placement.place_named(device)
    if place is None or _passed_on_by_torch(place):
        return create(*args, device=device, **options)
    if place >= 0:
        seeds.start()
    return placement.record(
        create(*args, device=device if pin_memory else gpus.CPU, **options), place
    )


def _passed_on_by_torch(place: Optional[int]) -> bool:
    """torch's code passes on the CPU that it reads from tensors, wherever they are meant to be."""
    return place == placement.HOST and not callers.sees_gpus(callers.THROUGH_WRAPPER + 1)


def _in_default_place(tensor: Tensor, args: Args, kwargs: Kwargs) -> Tensor:
    like = args[0] if args else None
    place: Optional[int]
    if isinstance(like, Tensor):
        place = placement.recorded(like)
    elif any(isinstance(value, Tensor) for value in (*args, *kwargs.values())):
        place = None
    else:
        place = gpus.current() if tensor_types.default_is_cuda() else placement.HOST
    if place is not None and placement.recorded(tensor) is None:  # else it has a default device
        placement.record(tensor, max(place, placement.HOST))
    return tensor


def _adopt(adopt: Call, args: Args, kwargs: Kwargs) -> Any:
    return placement.record(adopt(*args, **kwargs), placement.HOST)


@with_parameters
def _convert(convert: Call, *args: Any, device: Any = None, **options: Any) -> Any:
    """Return the argument or share its memory, unless it has to be moved."""
    place = placement.place_named(device)
    if _passed_on_by_torch(place):
        return convert(*args, device=device, **options)
    if place is None:
        return _in_default_place(convert(*args, device=device, **options), args, options)
    tensor = convert(*args, device=gpus.CPU, **options)
    if not args or not isinstance(args[0], Tensor):
        placement.record(tensor, placement.HOST)
    return placement.moved(tensor, place)


@with_parameters
def _supply_default_device(
    dispatch: Call, mode: Any, func: Call, types: Any, args: Args = (), kwargs: Any = None
) -> Any:
    options = kwargs or {}
    applies = func in devices.DEFAULT_DEVICE_FACTORIES and options.get("device") is None
    if not applies or mode.device.type != "cuda":
        return dispatch(mode, func, types, args, kwargs)
    seeds.start()
    tensor = dispatch(mode, func, types, args, dict(options, device=gpus.CPU))
    return placement.record(tensor, gpus.index_of(mode.device))
