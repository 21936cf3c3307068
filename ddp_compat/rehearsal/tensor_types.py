"""Stand-ins for ``torch.cuda.FloatTensor`` and its kin, as classes and as strings."""

from typing import Any, List, Optional

import torch
from torch import Tensor

from ..core.arguments import Call, with_parameters
from ..core.ledger import Ledger
from . import callers, gpus, placement
from .tensors import gpu_of

_KINDS = "BFloat16 Bool Byte Char Double Float Half Int Long Short".split()
_CUDA_PREFIX = "torch.cuda."

_cuda_default: List[str] = []  # the default tensor type, while that is one of CUDA's


class _CudaTensorType(type):
    """Each of these classes creates and recognises the tensors of one CPU type on a GPU."""

    _on_cpu: Any
    is_cuda = True

    def __call__(cls, *args: Any, device: Any = None, **kwargs: Any) -> Any:
        tensor = cls._on_cpu(*args, **kwargs)
        if args and hasattr(args[0], "__array_interface__"):
            tensor = tensor.clone()  # the CPU's type would share the array's memory
        return placement.record(tensor, gpus.index_or_current(device))

    def __instancecheck__(cls, value: Any) -> bool:
        return isinstance(value, cls._on_cpu) and gpu_of(value) >= 0

    def __getattr__(cls, name: str) -> Any:
        if name in ("dtype", "layout", "is_sparse"):
            return getattr(cls._on_cpu, name)
        raise AttributeError(name)


def apply(ledger: Ledger) -> None:
    """Replace the classes, and wrap the functions that take one or its name."""
    for cuda, cpu in ((torch.cuda, torch), (torch.cuda.sparse, torch.sparse)):
        for name in (kind + "Tensor" for kind in _KINDS):
            if hasattr(cuda, name) and hasattr(cpu, name):
                members = {"_on_cpu": getattr(cpu, name), "__module__": cuda.__name__}
                ledger.set(cuda, name, _CudaTensorType(name, (), members))
    ledger.wrap(Tensor, "type", _type)
    ledger.wrap(torch, "set_default_tensor_type", _set_default)
    ledger.on_undo(_cuda_default.clear)


def default_is_cuda() -> bool:
    """Return whether the script has made one of these types the default."""
    return bool(_cuda_default)


def _cpu_name(kind: Any) -> Optional[str]:
    """Return the name of the CPU's type for one of CUDA's, or None for anything else."""
    if isinstance(kind, _CudaTensorType):
        kind = f"{kind.__module__}.{kind.__name__}"
    if isinstance(kind, str) and kind.startswith(_CUDA_PREFIX):
        return "torch." + kind[len(_CUDA_PREFIX) :]
    return None


@with_parameters
def _type(convert: Call, self: Tensor, dtype: Any = None, *rest: Any, **options: Any) -> Any:
    if dtype is None:
        name = convert(self)
        on_gpu = callers.sees_gpus(callers.THROUGH_WRAPPER) and gpu_of(self) >= 0
        return name.replace("torch.", _CUDA_PREFIX, 1) if on_gpu else name
    converted = convert(self, _cpu_name(dtype) or dtype, *rest, **options)
    if _cpu_name(dtype) is not None:
        return placement.moved(
            self, gpu_of(self) if gpu_of(self) >= 0 else gpus.current(), converted
        )
    if isinstance(dtype, torch.dtype) or not callers.script_chose_device():
        return converted
    follows_default = dtype is Tensor and default_is_cuda()
    return placement.moved(self, gpus.current() if follows_default else placement.HOST, converted)


@with_parameters
def _set_default(set_default: Call, t: Any) -> Any:
    name = _cpu_name(t)
    set_default(name or t)
    _cuda_default[:] = [name] if name else []
    if name:
        placement.use(gpus.current())
