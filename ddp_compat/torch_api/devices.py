"""The private places where torch handles a device, which ``--cpu`` has to reach."""

import importlib
from typing import Any, Mapping, Optional, Sequence

import torch
from torch.multiprocessing.reductions import SharedCache, StorageWeakRef

from ..core.arguments import Call, with_parameters
from ..core.ledger import Ledger
from . import compiler

# These parts of torch have no way of working on a CPU, so they see GPUs as the script does.
GPU_ONLY_MODULES = (
    "torch.amp.",
    "torch.cuda.amp.",
    "torch.distributed.fsdp.",
    "torch.distributed.run",
    "torch.nn.modules._functions",
    "torch.nn.modules.batchnorm",
    "torch.nn.parallel._functions",
    "torch.nn.parallel.data_parallel",
    "torch.nn.parallel.parallel_apply",
    "torch.random",
    "torch.testing._internal",  # its decorators skip a test for want of GPUs
)
# These need streams or ask for nccl, but must know where a tensor really is.
DDP_MODULES = ("torch.nn.parallel.distributed", "torch.distributed.algorithms.ddp_comm_hooks.")
MODULE_CASTS = "torch.nn.modules.module"  # it passes the script's device on to each tensor
RNN_FUNCTIONS = torch._VF
LOADER_ITERATOR = torch.utils.data.dataloader._BaseDataLoaderIter
STORAGE_BASE = torch.storage._StorageBase
RESTORE_LOCATION_FOR = "_get_restore_location"
PRIVATE_CUDA_CALLS = ("_lazy_init", "_sleep")

# The mode behind ``with torch.device(...)`` knows the factories by identity, and notes them at
# its first use. Asking now is ahead of any wrapping. torch 1.13 has no such mode.
DEFAULT_DEVICE_MODE: Any = None
if hasattr(torch, "set_default_device"):
    DEFAULT_DEVICE_MODE = importlib.import_module("torch.utils._device").DeviceContext
    DEFAULT_DEVICE_FACTORIES = torch.utils._device._device_constructors()

_PLAIN_TYPES = (torch.Tensor, torch.nn.Parameter)
_storage_of: Call = getattr(torch.Tensor, "untyped_storage", None) or vars(
    torch._C._TensorBase
).get("_storage", bool)


def storage_of(tensor: torch.Tensor) -> Any:
    """Return the tensor's storage, or None if it is of a subclass, or is sparse or batched."""
    try:
        return _storage_of(tensor) if type(tensor) in _PLAIN_TYPES else None
    except RuntimeError:
        return None


def untyped(storage: Any) -> Any:
    """Return the untyped storage inside a typed one."""
    return getattr(storage, "_untyped_storage", None) or getattr(storage, "_storage", storage)


class _Note(StorageWeakRef):
    """While this exists, no other storage can get the same address."""

    value: int


class StorageNotes:
    """Holds a number for each storage. It keeps none alive, and nothing of it is pickled."""

    def __init__(self) -> None:
        self._notes = SharedCache()

    def get(self, storage: Any) -> Optional[int]:
        """Return the storage's number, if it has one."""
        note = dict.get(self._notes, storage._cdata)
        return None if note is None else note.value

    def set(self, storage: Any, value: Any) -> None:
        """Give the storage a number, or None."""
        note = _Note(storage)  # type: ignore[no-untyped-call]
        note.value = value
        self._notes[storage._cdata] = note


def pin_batch(batch: Any) -> Any:
    """Call ``pin_memory`` on all that a batch holds, as a data loader does."""
    return importlib.import_module("torch.utils.data._utils.pin_memory").pin_memory(batch)


def allow_on_lazy_parameters(ledger: Ledger, *methods: Call) -> None:
    """Add to the methods, known by identity, that an uninitialised parameter accepts."""
    mixin = vars(torch.nn.parameter)["UninitializedTensorMixin"]
    ledger.set(mixin, "_allowed_methods", [*mixin._allowed_methods, *methods])


def wrap_operator(
    ledger: Ledger, module: Any, name: str, around: Call, also_in: Sequence[Any] = ()
) -> None:
    """Wrap an operator, if this torch has it, so that TorchScript and pickle still know it."""
    if hasattr(module, name):
        compiler.treat_as_original(ledger.wrap(module, name, around, also_in))


def wrap_script_calls(ledger: Ledger, around: Call) -> None:
    """Wrap each call from Python into TorchScript."""
    for name in ("ScriptFunction", "ScriptMethod"):
        if hasattr(torch._C, name):
            ledger.wrap(getattr(torch._C, name), "__call__", around)


def alias_in_script_annotations(ledger: Ledger, aliases: Mapping[type, type]) -> None:
    """Have TorchScript read each of these classes as another in annotations."""

    @with_parameters
    def resolve(original: Call, ann: Any, *rest: Any, **options: Any) -> Any:
        real = next((aliases[alias] for alias in aliases if alias is ann), ann)
        return original(real, *rest, **options)

    annotations = getattr(torch.jit, "annotations", None)
    if annotations is not None:
        ledger.wrap(annotations, "try_ann_to_type", resolve)


def answer_data_parallel(ledger: Ledger, count: Call, current: Call, stream: Call) -> None:
    """Have ``DataParallel`` ask these for the number of GPUs, the current one and its stream."""
    module = importlib.import_module("torch.nn.parallel.data_parallel")
    ledger.set(module, "_get_available_device_type", lambda: "cuda")
    ledger.set(module, "_get_all_device_indices", lambda: list(range(count())))
    ledger.set(module, "_check_balance", lambda device_ids: None)
    ledger.set(torch._utils, "_get_current_device_index", current)
    ledger.set(torch.nn.parallel._functions, "_get_stream", lambda device: stream())


def compile_nothing(dynamo: Any, ledger: Ledger) -> None:
    """Have what ``torch.compile`` returns run as plain Python."""
    if hasattr(dynamo, "set_stance"):
        dynamo.set_stance("force_eager")
        ledger.on_undo(lambda: dynamo.set_stance("default"))
        return
    before = dynamo.config.disable
    dynamo.config.disable = True
    ledger.on_undo(lambda: setattr(dynamo.config, "disable", before))
