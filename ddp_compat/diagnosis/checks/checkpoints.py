"""check-checkpoints: warn of a load that loads nothing, or a file that will not load."""

import collections
import os
from typing import Any, Iterator, List, Mapping, Set, Tuple

import torch

from ...core.arguments import Args, Call, Kwargs, by_name
from ...core.findings import WARNED, Finding, deliver
from ...core.ledger import Ledger
from ...core.messages import some_of
from ...ddp import module_prefix
from ...torch_api import checkpoints

_PATCH = "check-checkpoints"
_CONTAINERS = (dict, collections.OrderedDict, collections.Counter, list, tuple, set, torch.Size)
_PLAIN = (type(None), bool, int, float, complex, str, bytes, bytearray)


def apply(_: Any, ledger: Ledger) -> None:
    """Look at each save and each lax load once it is done."""

    def after(check: Call) -> Call:
        def around(original: Call, args: Args, kwargs: Kwargs) -> Any:
            result = original(*args, **kwargs)
            with ledger.contained():
                check(by_name(original, args, kwargs) or {}, result)
            return result

        return around

    ledger.wrap(torch.nn.Module, "load_state_dict", after(_check_load))
    ledger.wrap(torch, "save", after(_check_save), also_in=[torch.serialization])


def _check_load(given: Kwargs, result: Any) -> None:
    module, state = given.get("self"), given.get("state_dict")
    if module is None or given.get("strict", True) or not isinstance(state, Mapping):
        return
    names = [name for name, _ in [*module.named_parameters(), *module.named_buffers()]]
    if not names or any(name in state for name in names) or checkpoints.took_any(result, state):
        return
    cause = "load_state_dict(strict=False) loaded nothing."
    renames = module_prefix.renames(module, state, strict=False)
    inner = [k for k, v in state.items() if isinstance(v, Mapping) and _fits(module, names, v)]
    if renames:
        cause += " " + module_prefix.cause(renames)
        fix = f"{module_prefix.FIX} To load this one as it is, add --enable module-prefix."
    elif inner:
        cause += f" The weights are one level down, under {inner[0]!r}."
        fix = f"Load checkpoint[{inner[0]!r}]."
    else:
        keys = some_of(map(str, state)) or "no keys"
        cause += f" The checkpoint has {keys}, and the model has {some_of(names)}."
        fix = "Rename the keys to the model's, or load them into the layer that they came from."
    deliver(Finding.here(_PATCH, "nothing-loaded", cause, fix, WARNED))


def _fits(module: Any, names: List[str], state: Mapping[str, Any]) -> bool:
    return any(name in state for name in names) or bool(module_prefix.renames(module, state, False))


def _check_save(given: Kwargs, _: Any) -> None:
    file = given.get("f")
    path = file if isinstance(file, (str, os.PathLike)) else getattr(file, "name", None)
    if path is None:  # a buffer is a message, not a checkpoint
        return
    refused = dict(_refused(given["obj"], "", checkpoints.allowed_classes(), set()))
    if not refused:
        return
    held = some_of(f"{kind.__module__}.{kind.__qualname__}{at}" for kind, at in refused.items())
    cause = (
        f"{path} holds {held}, which torch.load refuses from torch 2.6 on, where weights_only=True"
        " is the default."
    )
    fix = (
        "Save only tensors, numbers, strings and plain containers: vars(args) for a Namespace,"
        " state_dict() for a model or an optimizer, item() or tolist() for NumPy's values."
    )
    finding = Finding.here(_PATCH, "unloadable-checkpoint", cause, fix, WARNED)
    deliver(finding, once_for=(finding.file, finding.line))


def _refused(value: Any, at: str, allowed: Set[Any], seen: Set[int]) -> Iterator[Tuple[type, str]]:
    """Yield each class that the restricted unpickler would refuse, with where it is."""
    kind = type(value)
    if kind in _PLAIN or id(value) in seen or checkpoints.is_torch_data(value):
        return
    seen.add(id(value))
    if kind not in _CONTAINERS:
        if kind not in allowed:
            yield kind, at and f" at {at}"
        return
    for key, item in value.items() if isinstance(value, dict) else enumerate(value):
        yield from _refused(key, at, allowed, seen)
        if type(item) not in _PLAIN:
            yield from _refused(item, f"{at}[{key!r}]", allowed, seen)
