"""Set a launcher's variables where no launcher has, and keep track of which are ours."""

import json
import os
from typing import Any, Container, Dict, Optional

from ..core.ledger import Ledger

_RECORD = "_DDP_COMPAT_EXPORTED"  # children inherit it with the variables


def export(values: Dict[str, Any], ledger: Ledger) -> None:
    """Set the variables until the ledger is undone."""
    texts = {name: str(value) for name, value in values.items()}
    texts[_RECORD] = json.dumps(dict(exported(), **texts))
    for name, text in texts.items():
        _set(name, text, os.environ.get(name), ledger)


def _set(name: str, text: str, before: Optional[str], ledger: Ledger) -> None:
    def restore() -> None:
        if os.environ.get(name) == text:
            del os.environ[name]
            os.environ.update({} if before is None else {name: before})

    os.environ[name] = text
    ledger.on_undo(restore)


def exported(among: Optional[Container[str]] = None) -> Dict[str, str]:
    """Return what this process or an ancestor exported, unless a launcher has since changed it."""
    record = {name: text for name, text in _record().items() if among is None or name in among}
    return record if record.items() <= os.environ.copy().items() else {}


def disown(name: str) -> None:
    """Count a variable as the script's from now on."""
    record = _record()
    if record.pop(name, None) is not None:
        os.environ[_RECORD] = json.dumps(record)


def _record() -> Dict[str, str]:
    return dict(json.loads(os.environ.get(_RECORD) or "{}"))


def withdraw() -> None:
    """Remove the exported variables, which do not hold for ranks that are started from here."""
    for name in [*exported(), _RECORD]:
        os.environ.pop(name, None)
