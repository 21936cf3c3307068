"""explain: after an uncaught error that we know, say the cause, the line and the fix.

Every Python process under the runner loads this file. The known errors load only after one.
"""

import atexit
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from ..core.ledger import Ledger


def apply(_: "Any", ledger: "Ledger") -> None:
    """Look at the error when the interpreter exits, which is after its traceback is shown."""

    def at_exit() -> None:
        error = getattr(sys, "last_value", None)
        if error is not None:
            with ledger.contained():
                from .errors import explain

                explain(error)

    atexit.register(at_exit)
    ledger.on_undo(lambda: atexit.unregister(at_exit))
