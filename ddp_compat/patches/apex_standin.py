"""apex.amp is gone (NVIDIA/apex#1912, huggingface/transformers#38095), or apex is not installed."""

from ..core import apex_kinds, versions
from ..core.patch import Hook, Patch

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from ..core.ledger import Ledger

_NOT_NVIDIAS = (apex_kinds.ABSENT, apex_kinds.UNRELATED)
_SUPPLIABLE = (*_NOT_NVIDIAS, apex_kinds.STANDIN)  # the last after disable() and enable()


def _supply_missing(apex: "Any", ledger: "Ledger") -> None:
    from ..apex_fixes import supply

    supply.missing_parts(apex, ledger)


def _supply_all(_: None, ledger: "Ledger") -> None:
    from ..apex_fixes import supply

    supply.whole_package(ledger)


def _hint(_: None, ledger: "Ledger") -> None:
    from ..apex_fixes import hint

    hint.when_dying_for_apex(ledger)


PATCH = Patch(
    "apex-standin",
    Hook("apex", _supply_missing, versions.NATIVE_AMP, [apex_kinds.WITHOUT_AMP]),
    # By default this would flip "try: import apex" in scripts that work.
    Hook("apex", _supply_all, versions.NATIVE_AMP, _SUPPLIABLE, before=True, opt_in=True),
    Hook("apex", _hint, apex=_NOT_NVIDIAS, before=True, supporting=True),
)
