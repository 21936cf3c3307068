"""trust-checkpoints: ``torch.load`` unpickles anything, as before torch 2.6.

A file can then run any code, so no group holds this patch.
"""

import pickle
from typing import Any

import torch

from ..core.arguments import Args, Call, Kwargs
from ..core.findings import SUPPLIED, Finding, deliver
from ..core.ledger import Ledger
from ..core.patch import NotNeeded
from ..torch_api.checkpoints import loads_weights_only_by_default

PATCH = "trust-checkpoints"
_KEYWORDS = {"f", "map_location", "pickle_module", "weights_only", "mmap"}


def apply(_: Any, ledger: Ledger) -> None:
    """Wrap ``torch.load``."""
    if not loads_weights_only_by_default():
        raise NotNeeded("this torch unpickles anything already")
    ledger.wrap(torch.serialization, "load", _load, also_in=[torch])


def _load(original: Call, args: Args, kwargs: Kwargs) -> Any:
    if kwargs.get("weights_only") is not None:
        return original(*args, **kwargs)
    # Only the full unpickler takes further keywords, such as the encoding of Python 2's strings.
    if kwargs.keys() <= _KEYWORDS:
        source: Any = args[0] if args else kwargs.get("f")
        start = source.tell() if hasattr(source, "tell") else None
        try:
            return original(*args, **kwargs)
        except (pickle.UnpicklingError, RuntimeError) as error:
            if "weights_only" not in str(error):
                raise
        if start is not None:
            source.seek(start)
    cause = "This checkpoint holds more than weights, which torch.load has refused since torch 2.6."
    fix = "If you trust the file, pass weights_only=False."
    deliver(Finding.here(PATCH, "checkpoint-needs-pickle", cause, fix, SUPPLIED))
    return original(*args, **dict(kwargs, weights_only=False))
