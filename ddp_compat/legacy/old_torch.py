"""old-torch: accept ``torch._six``, and removed keywords that never changed a result.

This patch is on by default, so code that tests for one of these, or catches the error and goes
on, still finds it missing.
"""

import functools
import inspect
import sys
from types import FrameType
from typing import Any, Optional, Tuple

import torch

from ..core.arguments import Args, Call, Kwargs
from ..core.ledger import Ledger
from ..torch_api import six

PATCH = "old-torch"
# The owner in torch, the function, the old keyword and the new one.
_RENAMED = (
    ("nn.ParameterList", "__init__", "parameters", "values"),
    ("hub", "load", "github", "repo_or_dir"),
)
_PLATEAU_VERBOSE = 5  # its place, counting self, up to torch 1.6. Later it was the last.


def apply(_: Any, ledger: Ledger) -> None:
    """Supply ``torch._six``, and wrap the functions that have lost a keyword."""
    six.supply(PATCH, ledger, _would_crash)  # a torch that has all of it has the keywords too
    schedulers: Any = torch.optim.lr_scheduler
    if "verbose" not in _parameters(schedulers.ReduceLROnPlateau.__init__):
        for cls in list(vars(schedulers).values()):
            is_scheduler = isinstance(cls, type) and issubclass(cls, schedulers.LRScheduler)
            if is_scheduler and "__init__" in vars(cls) and cls is not schedulers.ChainedScheduler:
                ledger.wrap(cls, "__init__", _dropping_verbose(cls, ledger))
    if "__init__" not in vars(torch.utils.data.Sampler):
        ledger.set(torch.utils.data.Sampler, "__init__", _SamplerInit())
    for path, name, old, new in _RENAMED:
        owner: Any = torch
        for part in path.split("."):
            owner = getattr(owner, part)
        parameters = _parameters(getattr(owner, name))
        if new in parameters:
            ledger.wrap(owner, name, _renaming(f"torch.{path}", old, new, parameters.index(new)))


def _would_crash(frame: FrameType, importing: bool) -> bool:
    from ..core import guards

    asker = guards.caller(frame)
    if guards.only_looks_for_module(frame) if importing else guards.probes_attribute(asker):
        return False
    by_import = guards.instruction(asker).startswith("IMPORT")
    error = ModuleNotFoundError if importing else ImportError if by_import else AttributeError
    # An optional package that fails to import today must stay absent.
    waiting = [f for f in guards.importers(asker) if guards.caller(f) is f]
    return not any(guards.survives(f, error) for f in [asker, *waiting])


def _parameters(function: Any) -> Tuple[str, ...]:
    """Return the names of the positional parameters."""
    code = inspect.unwrap(function).__code__
    return tuple(code.co_varnames[: code.co_argcount])


def _supplies(
    function: str, keyword: str, fix: str = "Leave it out: it changed no result."
) -> bool:
    """Report the use of a removed keyword, unless the caller is ready for the TypeError."""
    from ..core.findings import SUPPLIED, Finding, deliver
    from ..core.guards import caller, survives

    if survives(caller(sys._getframe(1)), TypeError):
        return False
    cause = f"In this torch, {function} does not take {keyword}."
    deliver(Finding.here(PATCH, "removed-keyword", cause, fix, SUPPLIED))
    return True


def _dropping_verbose(cls: type, ledger: Ledger) -> Call:
    def around(original: Call, args: Args, kwargs: Kwargs) -> Any:
        at = _place_of_verbose(_parameters(vars(cls)["__init__"]), args, kwargs)
        if ("verbose" in kwargs or at) and _supplies(cls.__name__, "verbose"):
            args = args[:at] + args[at + 1 :] if at else args
            kwargs = {name: value for name, value in kwargs.items() if name != "verbose"}
            if not hasattr(cls, "verbose"):  # subclasses read it; here it stays out of state_dict
                ledger.set(cls, "verbose", False)
        return original(*args, **kwargs)

    return around


def _place_of_verbose(parameters: Tuple[str, ...], args: Args, kwargs: Kwargs) -> Optional[int]:
    early = _PLATEAU_VERBOSE
    if "threshold" in parameters and len(args) > early and isinstance(args[early], bool):
        # Alone, a flag in the place of the threshold is legal today.
        return early if len(args) > early + 1 or "threshold" in kwargs else None
    return len(parameters) if len(args) == len(parameters) + 1 else None


def _renaming(function: str, old: str, new: str, place: int) -> Call:
    def around(original: Call, args: Args, kwargs: Kwargs) -> Any:
        free = new not in kwargs and len(args) <= place  # hub.load passes other keywords on
        if old in kwargs and free and _supplies(function, old, f"Its name is now {new}."):
            kwargs = {new if name == old else name: value for name, value in kwargs.items()}
        return original(*args, **kwargs)

    return around


class _SamplerInit:
    """This accepts the ``data_source`` that ``Sampler`` ignored. It hides no ``__init__``."""

    def __get__(self, instance: Any, owner: Any) -> Any:
        sampler: Any = torch.utils.data.Sampler
        on_class = isinstance(instance, type)  # as the inspect of Python 3.13 binds it
        following: Any = super(sampler, instance if on_class else owner).__init__
        if on_class and following is object.__init__:
            return None  # it then goes on as if the class had none
        inspected = sys._getframe(1).f_globals.get("__name__") == "inspect"
        looked_at = instance is None and (owner is not sampler or inspected)
        if following is not object.__init__ or looked_at:
            return following.__get__(instance, owner)
        return _sampler_init.__get__(instance, owner)


@functools.wraps(object.__init__)
def _sampler_init(self: Any, *args: Any, **kwargs: Any) -> None:
    is_old = (len(args), list(kwargs)) in ((1, []), (0, ["data_source"]))
    if not (is_old and _supplies("Sampler", "data_source")):
        object.__init__(self, *args, **kwargs)


_sampler_init.__annotations__ = {}  # as inspect and pickle would find it without us
_sampler_init.__module__, _sampler_init.__qualname__ = "torch.utils.data", "Sampler.__init__"
