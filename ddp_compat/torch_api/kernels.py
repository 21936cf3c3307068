"""Give torch's dispatcher kernels that are written in Python."""

import functools
from typing import Any, Iterator, List, Sequence

import torch

from ..core.arguments import Args, Call, Kwargs
from ..core.ledger import Ledger

UNSCALE = "_amp_foreach_non_finite_check_and_unscale_"
UPDATE_SCALE = "_amp_update_scale_"
# CUDA runs these in float16, and no release does on a CPU.
WITHOUT_HALF = """
    _upsample_bicubic2d_aa _upsample_bicubic2d_aa_backward
    _upsample_bilinear2d_aa _upsample_bilinear2d_aa_backward avg_pool3d avg_pool3d_backward
    multi_margin_loss multi_margin_loss_backward multilabel_margin_loss_backward
    multilabel_margin_loss_forward
""".split()

_has_kernel = torch._C._dispatch_has_kernel_for_dispatch_key


class Kernels:
    """Kernels for the operators of one namespace, which last until the ledger is undone."""

    def __init__(self, ledger: Ledger, namespace: str = "aten") -> None:
        self._operators = getattr(torch.ops, namespace)
        self._library = torch.library.Library(namespace, "IMPL")
        ledger.on_undo(self._remove)

    def _remove(self) -> None:
        getattr(self._library, "_destroy", bool)()  # the old ones go with their last reference
        del self._library

    def supply(self, name: str, kernel: Call) -> None:
        """Give an operator a CPU kernel, if it has none."""
        if hasattr(torch.ops.aten, name) and not _has_kernel("aten::" + name, "CPU"):
            self._library.impl(name, kernel, "CPU")

    def intercept(self, name: str, kernel: Call) -> None:
        """Call ``kernel(operator, ...)`` on the way from autograd to the operator's own kernel."""
        if not hasattr(self._operators, name):
            return
        operator = getattr(self._operators, name).default
        key = torch._C.DispatchKey.BackendSelect

        def intercepted(keys: Any, *args: Any, **kwargs: Any) -> Any:
            below: Any = functools.partial(operator.redispatch, keys.remove(key))
            below._schema = operator._schema
            return kernel(below, *args, **kwargs)

        self._library.impl(name, intercepted, key.name, with_keyset=True)

    def supply_autocast(self, names: Sequence[str], kernel: Call) -> None:
        """Have CPU autocast call ``kernel(operator, ...)`` where only CUDA's has a rule."""
        for name in names:
            for overload in _overloads(name):
                full = name if overload == "default" else f"{name}.{overload}"
                if _only_cuda_casts("aten::" + full):
                    operator = getattr(getattr(torch.ops.aten, name), overload)
                    self._library.impl(full, functools.partial(kernel, operator), "AutocastCPU")


def _overloads(name: str) -> Iterator[str]:
    for schema in torch._C._jit_get_schemas_for_operator("aten::" + name):
        yield schema.overload_name or "default"


def _only_cuda_casts(name: str) -> bool:
    return bool(
        torch._C._dispatch_has_kernel(name)
        and _has_kernel(name, "AutocastCUDA")
        and not _has_kernel(name, "AutocastCPU")
    )


def has_fast_products(dtype: torch.dtype) -> bool:
    """Return whether oneDNN multiplies matrices of a half-precision type on this CPU."""
    name = "fp16" if dtype is torch.float16 else "bf16"
    probe: Any = getattr(torch.ops.mkldnn, f"_is_mkldnn_{name}_supported", bool)
    return bool(probe())


def cast(tensor: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    """Return a copy of another type, by a way that no patch wraps."""
    copy: torch.Tensor = torch.ops.aten._to_copy(tensor, dtype=dtype)
    return copy


def written_by(operator: Any, args: Args, kwargs: Kwargs) -> List[Any]:
    """Return the tensors that a call of the operator changes in place."""
    if not operator._schema.is_mutable:
        return []
    arguments = operator._schema.arguments
    values = dict(zip((argument.name for argument in arguments), args), **kwargs)
    written = [values.get(a.name) for a in arguments if a.alias_info and a.alias_info.is_write]
    return [t for value in written for t in (value if isinstance(value, list) else [value])]


def keeps_float32_statistics(operator: Any) -> bool:
    """Return whether only the first result of the operator has the type of its input."""
    return str(operator._schema.name).endswith(("batch_norm", "layer_norm", "group_norm"))


class DispatchMode:
    """Once a thread has entered this, it calls ``kernel(operator, ...)`` for every operator."""

    def __init__(self, ledger: Ledger, kernel: Call) -> None:
        from torch.utils._python_dispatch import TorchDispatchMode

        def dispatch(_: Any, operator: Call, types: Any, args: Any = (), kwargs: Any = None) -> Any:
            if ledger.open:
                return kernel(operator, *args, **kwargs or {})
            return operator(*args, **kwargs or {})

        self._type = type("Mode", (TorchDispatchMode,), {"__torch_dispatch__": dispatch})

    def enter(self) -> None:
        """Enter it for good, unless the thread is in a mode already."""
        if not torch._C._len_torch_dispatch_stack():
            self._type().__enter__()
