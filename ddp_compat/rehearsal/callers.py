"""Give the script one answer and torch another, by looking at which module is asking."""

import importlib
import sys
from types import FrameType
from typing import Any, Dict, Mapping, Optional, Sequence

from ..core.callsite import TORCH, who_asks
from ..core.ledger import Ledger
from ..core.wrapping import look_alike
from ..torch_api import devices


class _Audience(Dict[Optional[str], bool]):
    """Remembers by name whether a module is shown GPUs. Of torch's own, only these parts are."""

    def __init__(self, *parts_of_torch: str) -> None:
        self._parts_of_torch = parts_of_torch

    def admit(self, frame: FrameType) -> bool:
        name = frame.f_globals.get("__name__")  # the code that torch generates has none
        # torchvision's codecs would hand a tensor that they take for a GPU's to a CUDA library.
        if name is None or f"{name}.".startswith("torchvision.io."):
            self[name] = False
        else:
            self[name] = who_asks(frame) != TORCH or name.startswith(self._parts_of_torch)
        return self[name]


_sees_gpus = _Audience(*devices.GPU_ONLY_MODULES)
_sees_cuda_api = _Audience(*devices.GPU_ONLY_MODULES, *devices.DDP_MODULES)
_chooses_devices = _Audience(*devices.GPU_ONLY_MODULES, devices.MODULE_CASTS)

# How far the asking frame is from the function that wants to know.
DIRECT = 1
THROUGH_WRAPPER = 3  # from a handler under ``with_parameters``


def sees_gpus(distance: int, audience: _Audience = _sees_gpus) -> bool:
    """Return whether the code that called our caller is to be shown GPUs."""
    try:
        frame = sys._getframe(distance + 1)
    except ValueError:  # C++ is asking, from a thread of its own
        return False
    known = audience.get(frame.f_globals.get("__name__"))
    return audience.admit(frame) if known is None else known


def script_chose_device() -> bool:
    """Return whether the device that a handler was given comes from the script, and not torch."""
    return sees_gpus(THROUGH_WRAPPER + 1, _chooses_devices)


def replace_for_script(
    ledger: Ledger, module: Any, pretended: Mapping[str, Any], new: Sequence[str] = ()
) -> None:
    """Have the script find other values under those of these names that the module has.

    ``new`` lists names to show even if it lacks them. The module's dictionary is untouched, so
    torch and TorchScript still find the real values.
    """
    members: Dict[str, Any] = {
        name: _shown(name, look_alike(value, module, name))
        for name, value in pretended.items()
        if name in new or hasattr(module, name)
    }
    members["__reduce__"] = lambda self: (importlib.import_module, (self.__name__,))
    before = type(module)
    module.__class__ = type(before.__name__, (before,), dict(members, __module__=before.__module__))
    ledger.on_undo(lambda: setattr(module, "__class__", before))


def _shown(name: str, pretended: Any) -> property:
    shown = [pretended]

    def read(module: Any) -> Any:
        if sees_gpus(DIRECT, _sees_cuda_api):
            return shown[0]
        try:
            return vars(module)[name]
        except KeyError:
            raise AttributeError(name) from None  # which leads to the module's __getattr__

    def write(module: Any, value: Any) -> None:
        if not sees_gpus(DIRECT):
            vars(module)[name] = value
        else:  # mock.patch ends by writing back what it found in the dictionary
            shown[0] = pretended if value is vars(module).get(name) else value

    def delete(module: Any) -> None:
        if sees_gpus(DIRECT):
            shown[0] = pretended
        else:
            del vars(module)[name]

    return property(read, write, delete)
