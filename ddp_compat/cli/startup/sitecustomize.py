"""Put on PYTHONPATH by the runner: imports ddp_compat, then the sitecustomize that it hides.

Any Python that the script starts reads this file, so it keeps to syntax that Python 2 accepts.
"""

import os
import sys


def _import_shim(package):
    # type: (str) -> None
    """By its location: the runner may have found it in a folder that this process does not see."""
    sys.path.insert(0, os.path.dirname(package))
    try:
        __import__("ddp_compat")
    finally:
        sys.path.remove(os.path.dirname(package))


def _start():
    # type: () -> None
    here = os.path.dirname(os.path.abspath(__file__))
    sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != here]
    installation = repr((os.path.realpath(sys.prefix), sys.hexversion))
    try:
        if os.environ.get("_DDP_COMPAT_PYTHON") == installation:
            _import_shim(os.path.dirname(os.path.dirname(here)))
    finally:
        this_module = sys.modules.pop("sitecustomize")  # Python 2 empties a module that is freed
        __import__(this_module.__name__)  # site expects the ImportError if there is no other


_start()
