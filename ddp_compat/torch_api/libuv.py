"""From torch 2.4 a ``TCPStore`` asks for libuv, which the builds for Windows lack."""

from typing import Any

import torch.distributed as dist

from ..core.arguments import Args, Call, Kwargs
from ..core.ledger import Ledger


def do_without_libuv(ledger: Ledger) -> None:
    """Have a store that is refused libuv use the older server. torchrun has no setting for it."""
    ledger.wrap(dist.TCPStore, "__init__", _around_constructor)


def _around_constructor(construct: Call, args: Args, kwargs: Kwargs) -> Any:
    try:
        return construct(*args, **kwargs)
    except RuntimeError as error:
        if "use_libuv was requested" not in str(error):
            raise
    return construct(*args, **dict(kwargs, use_libuv=False))
