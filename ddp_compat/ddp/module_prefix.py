"""module-prefix: ``load_state_dict`` adds or drops ``module.`` where only that makes keys fit."""

from collections import Counter, OrderedDict
from typing import Any, Dict, Iterable, Mapping

from ..core.arguments import Args, Call, Kwargs, by_name
from ..core.findings import REPAIRED, Finding, deliver
from ..core.ledger import Ledger

FIX = "Save model.module.state_dict(), and load it before the wrap or into model.module."


def apply(torch: Any, ledger: Ledger) -> None:
    """Rename the keys in a copy of the state dict, before torch sees it."""

    def load_state_dict(original: Call, args: Args, kwargs: Kwargs) -> Any:
        with ledger.contained():
            given = by_name(original, args, kwargs) or {}
            module, state = given.get("self"), given.get("state_dict")
            found = renames(module, state, given.get("strict", True))
            if found:
                repair = "The keys were renamed for this load."
                deliver(
                    Finding.here(
                        "module-prefix", "prefixed-keys", cause(found), FIX, REPAIRED, repair
                    )
                )
                renamed = _renamed(module, state, found)
                if len(args) > 1:
                    args = (module, renamed, *args[2:])
                else:
                    kwargs = dict(kwargs, state_dict=renamed)
        return original(*args, **kwargs)

    ledger.wrap(torch.nn.Module, "load_state_dict", load_state_dict)


def renames(module: Any, state: Any, strict: bool = True) -> Dict[str, str]:
    """Return the model's name for each key that differs from it only by wrappers.

    With ``strict``, return none unless all the keys then fit.
    """
    if not isinstance(state, Mapping) or not all(isinstance(key, str) for key in state):
        return {}
    if all(_bare(name) == name for name in [*state, *dict(module.named_modules())]):
        return {}
    own = module.state_dict(keep_vars=True)
    missing = _by_bare_name(name for name in own if name not in state)
    unexpected = _by_bare_name(key for key in state if key not in own)
    found = {key: missing[bare] for bare, key in unexpected.items() if bare in missing}
    left_over = {*state, *found.values()}.difference(found).symmetric_difference(own)
    # torch supplies this buffer itself for a checkpoint from before it existed.
    fits = all(name.endswith("num_batches_tracked") for name in left_over)
    return found if fits or not strict else {}


def cause(found: Dict[str, str]) -> str:
    """Describe the difference, with the first key as an example."""
    key, name = next(iter(found.items()))
    more, less = ("checkpoint", "model") if len(key) > len(name) else ("model", "checkpoint")
    return (
        f"The checkpoint has {key} where the model has {name}: a wrapper put 'module.' in the keys"
        f" of the {more}, and not in those of the {less}."
    )


def _bare(name: str) -> str:
    return ".".join(part for part in name.split(".") if part != "module")


def _by_bare_name(names: Iterable[str]) -> Dict[str, str]:
    """Index the names, leaving out any that only ``module.`` tells apart."""
    pairs = [(_bare(name), name) for name in names]
    counts = Counter(bare for bare, _ in pairs)
    return {bare: name for bare, name in pairs if counts[bare] == 1}


def _renamed(module: Any, state: Any, found: Dict[str, str]) -> Any:
    renamed: Any = OrderedDict((found.get(key, key), value) for key, value in state.items())
    # Layers read their format's version here. A wrapper's entry comes before its model's.
    versions = {_bare(path): entry for path, entry in getattr(state, "_metadata", {}).items()}
    paths = getattr(module.state_dict(keep_vars=True), "_metadata", ())
    renamed._metadata = {path: versions[_bare(path)] for path in paths if _bare(path) in versions}
    return renamed
