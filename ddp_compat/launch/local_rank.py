"""local-rank: launchers and scripts disagree on ``--local_rank``, its spelling and LOCAL_RANK."""

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Iterable

    from ..core.ledger import Ledger
    from ..core.wrapping import Around


def is_in_play(words: "Iterable[Any]") -> bool:
    """Return whether the environment or these arguments may hold a local rank."""
    return "LOCAL_RANK" in os.environ or any(str(word).startswith("--local") for word in words)


def _rewriting(ledger: "Ledger", keeps_unknown: bool) -> "Around":
    def around(original: "Any", args: "Any", kwargs: "Any") -> "Any":
        given = dict(zip(("args", "namespace"), args[1:]), **kwargs)
        words = sys.argv[1:] if given.get("args") is None else given["args"]
        # Some subclasses take one string.
        if isinstance(words, (list, tuple)) and is_in_play(words):
            with ledger.contained():
                from .parsers.for_argparse import as_declared

                rewritten = as_declared(args[0], list(words), given.get("namespace"), keeps_unknown)
                if rewritten != list(words):
                    args, kwargs = args[:1], dict(given, args=rewritten)
        return original(*args, **kwargs)

    return around


def apply(argparse: "Any", ledger: "Ledger") -> None:
    """Wrap the methods that parse. Every process that imports argparse loads this file."""
    for method in ("parse_args", "parse_intermixed_args"):
        for name in (method, method.replace("parse", "parse_known")):
            if hasattr(argparse.ArgumentParser, name):
                ledger.wrap(argparse.ArgumentParser, name, _rewriting(ledger, name != method))
