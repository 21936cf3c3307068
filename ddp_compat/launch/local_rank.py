"""local-rank: launchers and scripts disagree on ``--local_rank``, its spelling and LOCAL_RANK."""

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from ..core.ledger import Ledger
    from ..core.wrapping import Around


def is_in_play() -> bool:
    """Return whether the environment or the command line may hold a local rank."""
    words = getattr(sys, "argv", ())
    return "LOCAL_RANK" in os.environ or any(str(word).startswith("--local") for word in words)


def _tap(ledger: "Ledger", keeps_unknown: bool) -> "Around":
    def around(original: "Any", args: "Any", kwargs: "Any") -> "Any":
        handler = None
        if is_in_play():
            with ledger.contained():
                from .parsers import for_argparse

                handler = for_argparse.handler(ledger, keeps_unknown)
        return handler(original, args, kwargs) if handler else original(*args, **kwargs)

    return around


def apply(argparse: "Any", ledger: "Ledger") -> None:
    """Wrap the methods that parse. Every process that imports argparse loads this file."""
    for method in ("parse_args", "parse_intermixed_args"):
        for name in (method, method.replace("parse", "parse_known")):
            if hasattr(argparse.ArgumentParser, name):
                ledger.wrap(argparse.ArgumentParser, name, _tap(ledger, name != method))
