"""local-rank: launchers and scripts disagree on ``--local_rank``, its spelling and LOCAL_RANK."""

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from ..core.ledger import Ledger
    from ..core.wrapping import Around


def _rewriting(keeps_unknown: bool) -> "Around":
    def around(original: "Any", args: "Any", kwargs: "Any") -> "Any":
        given = dict(zip(("args", "namespace"), args[1:]), **kwargs)
        words = sys.argv[1:] if given.get("args") is None else given["args"]
        if not isinstance(words, (list, tuple)):  # some subclasses take one string
            return original(*args, **kwargs)
        if "LOCAL_RANK" in os.environ or any(str(word).startswith("--local") for word in words):
            from .argparse_flags import as_declared

            rewritten = as_declared(args[0], list(words), given.get("namespace"), keeps_unknown)
            if rewritten != list(words):
                return original(args[0], **dict(given, args=rewritten))
        return original(*args, **kwargs)

    return around


def apply(argparse: "Any", ledger: "Ledger") -> None:
    """Wrap the methods that parse. Every process that imports argparse loads this file."""
    for method in ("parse_args", "parse_intermixed_args"):
        for name in (method, method.replace("parse", "parse_known")):
            if hasattr(argparse.ArgumentParser, name):
                ledger.wrap(argparse.ArgumentParser, name, _rewriting(keeps_unknown=name != method))
