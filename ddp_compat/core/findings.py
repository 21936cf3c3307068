"""Mistakes found in the user's script: reported, or raised in strict mode."""

from . import settings
from .messages import say, tagged

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Hashable


def raise_if_strict(patch: str, text: str) -> None:
    if settings.strict():
        raise RuntimeError(tagged(patch, text + " (Raised because strict mode is on.)"))


def report(patch: str, mistake: str, repair: str = "", cause: "Hashable" = None) -> None:
    """Call this before the repair, which strict mode replaces by an error."""
    raise_if_strict(patch, mistake)
    say(patch, f"{mistake} {repair}".rstrip(), cause)
