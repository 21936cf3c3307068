"""This file knows which patches follow wrappers, and fails them when their watching raises."""

from typing import Any, Dict, Optional

from ..core.ledger import MEANT_FOR_THE_USER, Ledger

active_patches: Dict[str, Ledger] = {}


class Guard:
    """An error in this context fails the patches, which switches their code off."""

    def __init__(self, *patches: str) -> None:
        self._patches = patches

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: Any, error: Optional[BaseException], traceback: Any) -> Optional[bool]:
        if not isinstance(error, Exception) or hasattr(error, MEANT_FOR_THE_USER):
            return None
        for patch in self._patches:
            if patch in active_patches:
                active_patches[patch].fail(error)
        return True


watching_the_model = Guard("recast", "regraft")
watching_casts = Guard("recast")
watching_for_drift = Guard("drift")
