"""``--nproc-per-node``: hand the job to torch's own launcher."""

import importlib
import signal
import socket
import subprocess
import sys
import time
import types
from typing import Any, Dict, List, Optional

from ..core import versions
from . import runner
from .options import UsageError

_ELASTIC_ONLY = ("rdzv-backend", "rdzv-endpoint", "rdzv-id", "rdzv-conf", "max-restarts")
_DEVICE_COUNTS = ("auto", "cpu", "gpu", "xpu")
_GRACE_SECONDS = 5


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


def run(options: Dict[str, str], target: List[str], arguments: List[str]) -> int:
    try:
        import torch.distributed
    except ImportError as error:
        raise UsageError(f"--nproc-per-node needs torch, which fails to import: {error}") from None
    if not torch.distributed.is_available():
        raise UsageError(f"torch {torch.__version__} was built without distributed support")
    elastic = versions.torch_at_least(versions.ELASTIC_LAUNCHER)
    flags = _launcher_flags(_checked(options, elastic))
    runner.patch_children()
    # The launcher runs "python -u" with whatever follows "--", so -m needs no option of its own.
    command = ["--"] + target + arguments
    if elastic:
        sys.argv = ["torchrun"] + flags + command
        return _run_torchrun()
    sys.argv = ["torch.distributed.launch", "--use_env"] + flags + command
    return _run_old_launcher()


def _checked(options: Dict[str, str], elastic: bool) -> Dict[str, str]:
    options = dict(options)
    count = options["nproc-per-node"] = options.get("nproc-per-node", "1").lower()
    if not (count.isdecimal() and int(count) > 0) and not (elastic and count in _DEVICE_COUNTS):
        raise UsageError(f"--nproc-per-node must be a whole number from 1, not {count!r}")
    for name, value in options.items():
        if name in _ELASTIC_ONLY and not elastic:
            raise UsageError(f"--{name} needs torch {versions.dotted(versions.ELASTIC_LAUNCHER)}")
        parts = value.split(":") if name == "nnodes" and elastic else [value]
        numeric = name in ("nnodes", "node-rank", "master-port", "max-restarts")
        if numeric and not all(part.isdecimal() for part in parts):
            raise UsageError(f"--{name} must be a whole number, not {value!r}")
    if options.get("nnodes", "1") in ("1", "1:1") and "rdzv-endpoint" not in options:
        options.setdefault("master-addr", "127.0.0.1")
        options.setdefault("master-port", str(free_port()))
    return options


def _launcher_flags(options: Dict[str, str]) -> List[str]:
    joiner = "-" if versions.torch_at_least(versions.DASHED_LAUNCHER_FLAGS) else "_"
    return [f"--{name.replace('-', joiner)}={value}" for name, value in options.items()]


def _run_torchrun() -> int:
    importlib.import_module("torch.distributed.run").main()
    return 0


def _run_old_launcher() -> int:
    """It waits for its ranks in order and ends none, so a failure can hang it or leave orphans."""
    ranks: List["subprocess.Popen[bytes]"] = []

    class Rank(subprocess.Popen):  # type: ignore[type-arg]
        def __init__(self, *args: Any, **kwargs: Any) -> None:
            super().__init__(*args, **kwargs)
            ranks.append(self)

        def wait(self, timeout: Optional[float] = None) -> int:
            while self.poll() is None:
                for rank in ranks:
                    if rank.poll():
                        raise subprocess.CalledProcessError(rank.returncode, rank.args)
                time.sleep(0.05)
            return int(self.returncode)

    launch: Any = importlib.import_module("torch.distributed.launch")
    launch.subprocess = types.SimpleNamespace(**dict(vars(subprocess), Popen=Rank))
    for ending in (signal.SIGINT, signal.SIGTERM):
        signal.signal(ending, lambda number, frame: sys.exit(128 + number))
    try:
        launch.main()
    except subprocess.CalledProcessError as failure:
        print(f"ddp_compat: a rank ended with status {failure.returncode}", file=sys.stderr)
        return failure.returncode if failure.returncode > 0 else 128 - failure.returncode
    finally:
        _end(ranks)
    return 0


def _end(ranks: List["subprocess.Popen[bytes]"]) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # a second Ctrl-C must not cut this short
    for rank in ranks:
        if rank.poll() is None:
            rank.terminate()
    deadline = time.monotonic() + _GRACE_SECONDS
    for rank in ranks:
        try:
            subprocess.Popen.wait(rank, max(0, deadline - time.monotonic()))
        except subprocess.TimeoutExpired:
            rank.kill()
            subprocess.Popen.wait(rank)
