"""Start the script in a fresh interpreter whose start-up file imports ddp_compat.

Python itself runs the script, so argv, ``sys.path[0]``, tracebacks and exit are its own.
"""

import io
import os
import signal
import subprocess
import sys
from typing import List

_STARTUP_FOLDER = os.path.join(os.path.dirname(os.path.abspath(__file__)), "startup")


def patch_children() -> None:
    """Have every later child of this Python installation start with the patches on."""
    inherited = os.environ.get("PYTHONPATH", "")
    if _STARTUP_FOLDER not in inherited.split(os.pathsep):
        os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [_STARTUP_FOLDER, inherited]))
    os.environ["_DDP_COMPAT_PYTHON"] = repr((os.path.realpath(sys.prefix), sys.hexversion))


def run(command: List[str]) -> int:
    """Run what follows ``python`` on a command line, in place of this process where possible."""
    patch_children()
    if sys.flags.ignore_environment or sys.flags.no_site:
        from . import in_process

        return in_process.run(command)
    command = [sys.executable] + _interpreter_flags() + command
    if os.name == "nt":  # exec there ends this process and starts another
        signal.signal(signal.SIGINT, lambda *_: None)  # the console sends Ctrl-C to the child too
        return subprocess.call(command)
    return os.execv(sys.executable, command)


def _interpreter_flags() -> List[str]:
    """Return what stood between ``python`` and ``-m ddp_compat``."""
    words = iter(_original_argv()[1:])
    flags = []
    for word in words:
        if not word.startswith("-") or word == "-":
            break
        if word.startswith("--"):
            flags += [word, next(words)]  # --check-hash-based-pycs, the only one that gets here
            continue
        # Letters can be joined, as in -uBm; the first that takes a value ends the word.
        at = next((at for at, letter in enumerate(word) if letter in "mcWX"), None)
        if at is not None and word[at] in "mc":
            flags += [word[:at]] if at > 1 else []
            break
        flags += [word, next(words)] if at == len(word) - 1 else [word]
    return flags


def _original_argv() -> List[str]:
    if sys.version_info >= (3, 10):
        return sys.orig_argv
    import ctypes

    if not hasattr(ctypes.pythonapi, "Py_GetArgcArgv"):  # Windows exports it from Python 3.9
        flags = subprocess._args_from_interpreter_flags()  # what multiprocessing passes on
        unbuffered = isinstance(getattr(sys.stdout, "buffer", None), io.RawIOBase)
        return [sys.executable, *flags, *["-u"] * unbuffered]
    count, words = ctypes.c_int(), ctypes.POINTER(ctypes.c_wchar_p)()
    ctypes.pythonapi.Py_GetArgcArgv(ctypes.byref(count), ctypes.byref(words))
    return words[: count.value]
