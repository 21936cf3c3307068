"""Have ``overdue`` speak if this rank is still in ``init_process_group`` after the set time."""

import contextlib
import json
import os
import subprocess
import sys
import threading
from typing import Any, Dict, Iterator, Optional

from ..core import settings, versions
from ..core.callsite import user_line
from . import overdue, schedulers
from .address import Address
from .commands import launch_command
from .variables import Unusable

_OWN_PROCESS = (
    "import sys; sys.path.append(sys.argv[2]);"
    " from ddp_compat.launch import overdue; overdue.watch_from_own_process()"
)


def launcher_started_us() -> bool:
    """Return whether torch's launcher, srun or mpirun seems to have started this process."""
    return "LOCAL_RANK" in os.environ or schedulers.scheduler() is not None


@contextlib.contextmanager
def running(address: Address, backend: str, suspicion: Optional[Unusable]) -> Iterator[None]:
    """Time the wait. ``suspicion`` is a mistake that a long wait would confirm."""
    watches_keys = versions.torch_at_least(versions.STORE_WATCHES_KEYS)
    watches_keys &= not versions.torch_at_least(versions.STORE_STOPS_WATCHING)
    facts = {
        "address": address,
        "backend": backend,
        "seconds": settings.wait_seconds(settings.START_WAIT),
        "line": user_line(),
        "connections_per_rank": 2 if watches_keys else 1,
        "launched": launcher_started_us(),
        "command": launch_command(address.world_size),
        "suspicion": suspicion and suspicion.args,
    }
    with contextlib.ExitStack() as cleanup:
        with contextlib.suppress(OSError, RuntimeError):  # out of processes: start unexplained
            if versions.torch_at_least(versions.RENDEZVOUS_RELEASES_GIL):
                over = threading.Event()
                cleanup.callback(over.set)
                threading.Thread(target=overdue.watch, args=(facts, over), daemon=True).start()
            elif address.world_size > 1:
                cleanup.callback(cleanup.enter_context(_own_process(facts)).kill)
        yield


def _own_process(facts: Dict[str, Any]) -> "subprocess.Popen[bytes]":
    """No thread of ours can run while an older torch waits, because it holds the GIL."""
    root = os.path.dirname(os.path.dirname(os.path.dirname(os.path.abspath(__file__))))
    command = [sys.executable, "-I", "-S", "-B", "-c", _OWN_PROCESS, json.dumps(facts), root]
    environment = dict(os.environ, **{settings.DISABLE: settings.ALL, settings.ENABLE: ""})
    return subprocess.Popen(command, stdin=subprocess.PIPE, env=environment)
