"""local-rank beyond argparse. Every process loads this file, and only a rank loads the rest."""

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from ..core.ledger import Ledger

# Each package, and its module in .parsers. typer has its own copy of click, or uses click.
_PARSERS = {"click": "click", "typer": "click", "absl": "absl", "fire": "fire", "hydra": "hydra"}


def apply(_: "Any", ledger: "Ledger") -> None:
    """Wait for each parser's package, and for torch."""
    for package in _PARSERS:
        ledger.after_import(package, _patch_parser)
    ledger.after_import("torch", _watch_for_a_rank)


def _patch_parser(package: "Any", ledger: "Ledger") -> None:
    from .local_rank import is_in_play

    if is_in_play():
        name = f"{__package__}.parsers.for_{_PARSERS[package.__name__]}"
        __import__(name, fromlist=["apply"]).apply(package, ledger)


def _watch_for_a_rank(torch: "Any", ledger: "Ledger") -> None:
    def around_init(init: "Any", args: "Any", kwargs: "Any") -> "Any":
        from .rank_process import claim_local_rank

        claim_local_rank()
        return init(*args, **kwargs)

    if torch.distributed.is_available():
        from ..torch_api import groups

        groups.wrap_function(ledger, "init_process_group", around_init)
