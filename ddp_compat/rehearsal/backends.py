"""A process group that asks for nccl gets gloo, and still answers to the name that was asked."""

import types
import weakref
from typing import Any

import torch
import torch.distributed as dist

from ..core.arguments import Args, Call, Kwargs
from ..core.ledger import Ledger
from ..torch_api import groups
from . import callers, gpus, refusals

_NCCL_VERSION = (2, 18, 1)
_ONLY_FOR_NCCL = ("pg_options", "device_id")

_asked: "weakref.WeakKeyDictionary[Any, str]" = weakref.WeakKeyDictionary()


class ProcessGroupNCCL:
    """This is here for its options, which are accepted and dropped."""

    class Options:
        def __init__(self, is_high_priority_stream: bool = False) -> None:
            self.is_high_priority_stream = is_high_priority_stream
            self.config = types.SimpleNamespace()

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        raise refusals.refusal("Constructing a ProcessGroupNCCL directly")


def apply(ledger: Ledger) -> None:
    """Wrap each function that takes a back end or names one."""
    if not dist.is_available():
        return
    groups.wrap_function(ledger, "init_process_group", _init)
    groups.wrap_function(ledger, "new_group", _new_group)
    groups.wrap_function(ledger, "barrier", _barrier)
    groups.wrap_function(ledger, "new_subgroups", _new_subgroups)
    shown = {
        "get_backend": _get_backend,
        "is_backend_available": _is_backend_available,
        "is_nccl_available": lambda: True,
        "ProcessGroupNCCL": ProcessGroupNCCL,
    }
    for module in (dist, groups.c10d()):
        callers.show(ledger, module, shown, new=["ProcessGroupNCCL"])
    callers.show(ledger, torch.cuda.nccl, {"version": lambda: _NCCL_VERSION})
    ledger.after_import("torch.distributed.device_mesh", _wrap_mesh)


def _on_gloo(create: Call, args: Args, kwargs: Kwargs, position: int, default: str) -> Any:
    """Create a group. Return the result, and the back end that gloo stands in for, if any."""
    positional = len(args) > position
    asked = str((args[position] if positional else kwargs.get("backend")) or default).lower()
    if "nccl" not in asked and "cuda" not in asked:
        return create(*args, **{name: kwargs[name] for name in kwargs if name != "device_id"}), None
    kwargs = {name: value for name, value in kwargs.items() if name not in _ONLY_FOR_NCCL}
    if positional:
        return create(*args[:position], "gloo", *args[position + 1 :], **kwargs), asked
    return create(*args, **dict(kwargs, backend="gloo")), asked


def _init(init: Call, args: Args, kwargs: Kwargs) -> Any:
    result, asked = _on_gloo(init, args, kwargs, 0, default="nccl")
    if asked and dist.is_initialized():
        _asked[dist.group.WORLD] = asked
    return result


def _new_group(new_group: Call, args: Args, kwargs: Kwargs) -> Any:
    inherited = _asked.get(dist.group.WORLD, "") if dist.is_initialized() else ""
    group, asked = _on_gloo(new_group, args, kwargs, 2, default=inherited)
    if asked and isinstance(group, dist.ProcessGroup):
        _asked[group] = asked
    return group


def _new_subgroups(new_subgroups: Call, args: Args, kwargs: Kwargs) -> Any:
    """By default there is one group for each machine's GPUs."""
    size = args[0] if args else kwargs.pop("group_size", None)
    return new_subgroups(gpus.count() if size is None else size, *args[1:], **kwargs)


def _barrier(barrier: Call, args: Args, kwargs: Kwargs) -> Any:
    if len(args) > 2:
        args = (*args[:2], None, *args[3:])
    return barrier(*args, **{name: kwargs[name] for name in kwargs if name != "device_ids"})


def _get_backend(group: Any = None) -> Any:
    real = dist.get_backend(group)  # which also raises for a group that does not exist
    asked = _asked.get(dist.group.WORLD if group is None else group, real)
    return dist.Backend.NCCL if asked == dist.Backend.NCCL else asked  # scripts compare with "is"


def _is_backend_available(backend: str) -> bool:
    return "nccl" in backend.lower() or dist.is_backend_available(backend)


def _wrap_mesh(module: Any, ledger: Ledger) -> None:
    def on_cpu(position: int) -> Call:
        def around(create: Call, args: Args, kwargs: Kwargs) -> Any:
            if args[position : position + 1] == ("cuda",):
                args = (*args[:position], "cpu", *args[position + 1 :])
            elif kwargs.get("device_type") == "cuda":
                kwargs = dict(kwargs, device_type="cpu")
            return create(*args, **kwargs)

        return around

    ledger.wrap(module, "init_device_mesh", on_cpu(0), also_in=[dist])
    ledger.wrap(module.DeviceMesh, "__init__", on_cpu(1))
