"""Give torch's dispatcher kernels that are written in Python."""

import functools
from typing import Any, Iterator, Sequence

import torch

from ..core.arguments import Call
from ..core.ledger import Ledger

UNSCALE = "_amp_foreach_non_finite_check_and_unscale_"
UPDATE_SCALE = "_amp_update_scale_"

_has_kernel = torch._C._dispatch_has_kernel_for_dispatch_key


class Kernels:
    """These are kernels for aten's operators. They last until the ledger is undone."""

    def __init__(self, ledger: Ledger) -> None:
        self._library = torch.library.Library("aten", "IMPL")
        ledger.on_undo(self._remove)

    def _remove(self) -> None:
        getattr(self._library, "_destroy", bool)()  # the old ones go with their last reference
        del self._library

    def supply(self, name: str, kernel: Call) -> None:
        """Give an operator a CPU kernel, if it has none."""
        if hasattr(torch.ops.aten, name) and not _has_kernel("aten::" + name, "CPU"):
            self._library.impl(name, kernel, "CPU")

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
