"""Apply the table for torch, so that TorchScript and torch.compile go on working."""

import abc
import contextlib
import functools
import sys
import types
from typing import Any

from ..core.arguments import Args, Call, Kwargs
from ..core.ledger import Ledger
from ..core.patch import NotNeeded
from ..torch_api import compiler, old_ddp, removed, scripting, six
from . import scheduler_base
from .install import Installer
from .rows import Name, resolve
from .torch_rows import ABSTRACT_DATASET, FFT_AS_FUNCTION, SCHEDULER_BASE, TABLE


class _TorchInstaller(Installer):
    def wrap(self, owner: Any, name: str, around: Call) -> None:
        if scripting.can_wrap(owner, getattr(owner, name)):
            super().wrap(owner, name, compiler.unless_compiling(around))
            if not isinstance(owner, type):
                scripting.register(getattr(owner, name))

    def hide_from(self, dynamo: Any, _: Ledger) -> None:
        """Keep dynamo from compiling a wrapper on its own, as it would after a graph break."""
        compiler.never_trace(dynamo)
        scripting.never_compile(dynamo, Installer._redo)

    def is_stub(self, function: Any) -> bool:
        return removed.is_stub(function)

    def reporting(self, row: Name) -> Call:
        reports, source = super().reporting(row), resolve(row.source)

        def restored(*args: Any, **kwargs: Any) -> Any:
            return (source if compiler.is_compiling() else reports)(*args, **kwargs)

        restored.__name__ = restored.__qualname__ = reports.__name__
        return restored


def install(ledger: Ledger) -> None:
    """Apply the table, and restore the few things that are neither attributes nor calls."""
    installer = _TorchInstaller(TABLE, ledger)
    installer.install()
    with contextlib.suppress(NotNeeded):  # unlike old-torch, also inside a guarded import
        six.supply(TABLE.patch, ledger, installer.wanted)
    fft = getattr(sys.modules["torch"], "fft", None)
    if type(fft) is types.ModuleType:
        call = staticmethod(installer.reporting(FFT_AS_FUNCTION))
        fft.__class__ = type("module", (types.ModuleType,), {"__call__": call})
        ledger.on_undo(lambda: setattr(fft, "__class__", types.ModuleType))
    dataset = getattr(resolve("torch.utils.data:"), "IterableDataset", None)
    if isinstance(dataset, abc.ABCMeta):
        ledger.wrap(dataset, "__init_subclass__", functools.partial(_define_dataset, installer))
    report = functools.partial(installer.report, SCHEDULER_BASE)
    scheduler_base.restore(resolve("torch.optim.lr_scheduler:"), ledger, report)
    wrapper = getattr(resolve("torch.nn.parallel:"), "DistributedDataParallel", None)
    if hasattr(wrapper, old_ddp.BUFFER_BROADCAST):
        installer.wrap(wrapper, old_ddp.BUFFER_BROADCAST, old_ddp.after_bucket_layout)
    ledger.after_import(compiler.DYNAMO, installer.hide_from)


def _define_dataset(installer: Installer, original: Call, args: Args, kwargs: Kwargs) -> None:
    """Let a dataset with abstract methods be made, unless it has asked for ABCMeta itself."""
    original(*args, **kwargs)
    defined, dataset = args[0], resolve(ABSTRACT_DATASET.paths)
    others = [base for base in defined.__mro__ if base not in dataset.__mro__]
    asked = any(isinstance(base, abc.ABCMeta) and dataset not in base.__mro__ for base in others)
    abstract = any(getattr(each, "__isabstractmethod__", 0) for each in vars(defined).values())
    if not abstract or asked or defined.__new__ is not object.__new__:
        return

    def __new__(cls: Any, *_: Any, **__: Any) -> Any:
        if cls.__abstractmethods__ and installer.ledger.open:
            installer.report(ABSTRACT_DATASET)
            cls.__abstractmethods__ = frozenset()
        return object.__new__(cls)

    defined.__new__ = staticmethod(__new__)
