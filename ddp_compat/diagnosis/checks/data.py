"""check-data: warn when epochs or ranks get the same batches."""

from typing import Any

from ...core.ledger import Ledger
from . import epochs, inputs


def apply(_: Any, ledger: Ledger) -> None:
    """Start both checks."""
    epochs.watch(ledger)
    inputs.watch(ledger)
