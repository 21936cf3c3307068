"""Around ``init_process_group``: refuse what can never succeed, and explain a long wait."""

import contextlib
import json
import os
import re
import subprocess
import sys
import threading
from typing import Any, Callable, Dict, Iterator, Optional, Tuple

import torch
import torch.distributed as dist

from ..core import findings, settings, versions
from ..core.arguments import by_name
from ..core.callsite import user_line
from ..core.wrapping import hidden_from_warnings
from . import overdue, roll_call
from .address import Address, Unusable, launch_command, resolve

_LAUNCHER_VARIABLES = ("LOCAL_RANK", "TORCHELASTIC_RUN_ID", "SLURM_PROCID", "OMPI_COMM_WORLD_RANK")
_PORT_IN_USE = re.compile("address already in use|EADDRINUSE|only one usage of each socket", re.I)
_OWN_PROCESS = (
    "import sys; sys.path.append(sys.argv[2]);"
    " from ddp_compat.launch import overdue; overdue.report_from_own_process()"
)


class ImpossibleRank(ValueError, RuntimeError):
    """Where torch does not hang on this, it raises the one or the other, by release."""


@hidden_from_warnings
def explained(init: Callable[..., Any], args: Tuple[Any, ...], kwargs: Dict[str, Any]) -> Any:
    """Explanations go inside the exception: a script that catches it is right, and hears none."""
    arguments = by_name(init, args, kwargs)
    if arguments is None:
        return init(*args, **kwargs)
    address, problem = None, None
    try:
        address = None if dist.is_initialized() else resolve(arguments)
    except Unusable as unusable:
        problem = str(unusable)
    except ValueError:
        pass  # not a URL, as torch will say
    with contextlib.ExitStack() as waiting:
        if address is not None:
            _check_possible(address, str(arguments.get("backend")))
            waiting.enter_context(roll_call.present_at(address))
            _check_rank_is_free(address)
            waiting.enter_context(_reporting_if_overdue(address))
        try:
            return init(*args, **kwargs)
        except Exception as error:
            if address is not None and _PORT_IN_USE.search(str(error)):
                problem = (
                    f"Port {address.port} is in use, perhaps by an earlier run. End that process,"
                    f" choose another MASTER_PORT, or use {launch_command(address.world_size)}"
                )
            if problem:
                findings.add_to_error(error, _refusal(address, problem))
            raise


def _refusal(address: Optional[Address], text: str) -> findings.Finding:
    ranks = None if address is None else [address.rank]
    return findings.Finding.here(
        "rendezvous", "cannot-start", text, "", findings.RAISED, ranks=ranks
    )


def _check_possible(address: Address, backend: str) -> None:
    if not 0 <= address.rank < address.world_size:
        text = (
            f"RANK is {address.rank} and WORLD_SIZE is {address.world_size}, but ranks run from 0"
            " to WORLD_SIZE - 1. Correct them, or let a launcher set them:"
            f" {launch_command(max(address.world_size, 1))}"
        )
        raise findings.as_error(_refusal(address, text), ImpossibleRank)
    if backend.lower() == "nccl" and not dist.is_nccl_available():
        text = (
            f"torch {torch.__version__} has no nccl. Use backend='gloo', or a CUDA build for Linux."
        )
        # torch's own words, which it would say only after every rank had arrived.
        lead = "Distributed package doesn't have NCCL built in\n"
        raise findings.as_error(_refusal(address, text), lead=lead)


def _check_rank_is_free(address: Address) -> None:
    twins = [pid for rank, pid in roll_call.waiting_at(address) if rank == address.rank]
    if set(twins) - {os.getpid()} and address.world_size > 1:
        text = (
            f"two processes ({' and '.join(map(str, twins))}) claim rank {address.rank} at"
            f" {address}. Give each its own RANK, or end the one left from an earlier run."
        )
        raise findings.as_error(_refusal(address, text))


@contextlib.contextmanager
def _reporting_if_overdue(address: Address) -> Iterator[None]:
    seconds = settings.wait_seconds(settings.START_WAIT)
    watches_keys = versions.torch_at_least(versions.STORE_WATCHES_KEYS)
    watches_keys &= not versions.torch_at_least(versions.STORE_STOPS_WATCHING)
    facts = {
        "address": address,
        "seconds": seconds,
        "line": user_line(),
        "connections_per_rank": 2 if watches_keys else 1,
        "launched": any(name in os.environ for name in _LAUNCHER_VARIABLES),
        "command": launch_command(address.world_size),
    }
    with contextlib.ExitStack() as cleanup:
        with contextlib.suppress(OSError, RuntimeError):  # out of processes: start unexplained
            if versions.torch_at_least(versions.RENDEZVOUS_RELEASES_GIL):
                timer = threading.Timer(seconds, overdue.report, [facts])
                timer.daemon = True
                timer.start()
                cleanup.callback(timer.cancel)
            elif address.world_size > 1:
                cleanup.callback(cleanup.enter_context(_own_process(facts)).kill)
        yield


def _own_process(facts: Dict[str, Any]) -> "subprocess.Popen[bytes]":
    """No thread of ours can run while an older torch waits, because it holds the GIL."""
    root = os.path.dirname(os.path.dirname(os.path.dirname(os.path.abspath(__file__))))
    command = [sys.executable, "-I", "-S", "-B", "-c", _OWN_PROCESS, json.dumps(facts), root]
    environment = dict(os.environ, **{settings.DISABLE: settings.ALL, settings.ENABLE: ""})
    return subprocess.Popen(command, stdin=subprocess.PIPE, env=environment)
