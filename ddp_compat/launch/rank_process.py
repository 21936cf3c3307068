"""Tell a rank from a helper that it has started, which inherits the same LOCAL_RANK.

A process shows that it is a rank when its parser declares the local rank, or when it calls
``init_process_group``. A wrapper script does neither, so the rank that it starts is still one.
"""

import os
import sys

_MARK = "_DDP_COMPAT_RANK_PROCESS"
_HELPER = "helper"
# A child in which any of these differs has been launched as a rank of its own.
_LAUNCH = ("LOCAL_RANK", "MASTER_PORT", "TORCHELASTIC_RUN_ID")


def claim_local_rank() -> bool:
    """Return whether LOCAL_RANK is meant for this process, and leave the answer for children."""
    if "LOCAL_RANK" not in os.environ:
        return False
    launch, pid = "|".join(os.environ.get(name, "") for name in _LAUNCH), str(os.getpid())
    owner, _, marked_launch = os.environ.get(_MARK, "").partition("|")
    # A multiprocessing worker runs its parent's script again, and must parse as its parent did.
    is_worker = owner != _HELPER and is_multiprocessing_child()
    is_rank = marked_launch != launch or owner == pid or is_worker
    os.environ[_MARK] = f"{pid if is_rank else _HELPER}|{launch}"
    return is_rank


def is_multiprocessing_child() -> bool:
    """Return whether multiprocessing started this process, even while it imports the script."""
    module = sys.modules.get("multiprocessing.process")
    process = module and module.current_process()
    return bool(process and (process.name != "MainProcess" or hasattr(process, "_inheriting")))
