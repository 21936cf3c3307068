"""trust-checkpoints: ``torch.load`` unpickles anything, as before torch 2.6.

A file can then run any code, so no group holds this patch.
"""

import os
import pickle
from typing import Any

import torch

from ..core.arguments import Args, Call, Kwargs
from ..core.findings import SUPPLIED, Finding, deliver
from ..core.ledger import Ledger
from ..core.patch import NotNeeded
from ..torch_api.serialization import loads_weights_only_by_default

PATCH = "trust-checkpoints"


def apply(_: Any, ledger: Ledger) -> None:
    """Wrap ``torch.load``."""
    if not loads_weights_only_by_default():
        raise NotNeeded("this torch unpickles anything already")
    ledger.wrap(torch.serialization, "load", _load, also_in=[torch])


def _load(original: Call, args: Args, kwargs: Kwargs) -> Any:
    if kwargs.get("weights_only") is not None:
        return original(*args, **kwargs)
    source = args[0] if args else kwargs.get("f")
    stream: Any = None if isinstance(source, (str, os.PathLike)) else source
    try:
        start = stream.tell() if stream is not None else 0
    except (AttributeError, OSError):  # torch says what is wrong with it
        return original(*args, **kwargs)
    try:
        return original(*args, **kwargs)
    except (pickle.UnpicklingError, RuntimeError) as error:
        if "weights_only" not in str(error):
            raise
    cause = "This checkpoint holds more than weights, which torch.load has refused since torch 2.6."
    fix = "If you trust the file, pass weights_only=False."
    deliver(Finding.here(PATCH, "checkpoint-needs-pickle", cause, fix, SUPPLIED))
    if stream is not None:
        stream.seek(start)
    return original(*args, **dict(kwargs, weights_only=False))
