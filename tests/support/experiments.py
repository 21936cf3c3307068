"""Each experiment shows, on stock torch, whether the change behind a version key has happened."""

import importlib.util
import os
import pathlib
import threading
import warnings

import torch
import torch.distributed as dist

from .jobs import alone, run
from .processes import free_port, wait_until


def has_elastic_launcher():
    return importlib.util.find_spec("torch.distributed.run") is not None


def views_as_dtype():
    pairs = [(torch.float16, torch.int16), (torch.float32, torch.int32)]
    try:
        bits = [torch.ones(1, dtype=real).view(integer).item() for real, integer in pairs]
    except (TypeError, RuntimeError):
        return False
    return bits == [0x3C00, 0x3F800000]


def _autocasts_to(dtype):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            with torch.autocast("cpu", dtype=getattr(torch, dtype), cache_enabled=False):
                result = torch.nn.Linear(2, 2)(torch.ones(2, 2))
        except (AttributeError, TypeError, RuntimeError):
            return False
    return result.dtype == getattr(torch, dtype)


def autocasts_on_cpu():
    return _autocasts_to("bfloat16")


def has_float16_on_cpu():
    gradient = torch.ones(1, dtype=torch.float16)
    try:
        torch._amp_foreach_non_finite_check_and_unscale_([gradient], torch.zeros(1), torch.ones(1))
    except (AttributeError, RuntimeError):
        return False
    return _autocasts_to("float16")


def _buffer_after_the_wrap():
    model = torch.nn.Linear(1, 1)
    model.register_buffer("mark", torch.tensor([float(dist.get_rank())]))
    torch.nn.parallel.DistributedDataParallel(model, broadcast_buffers=False)
    return model.mark.item()


def wrap_leaves_buffers_alone():
    return run(_buffer_after_the_wrap, shim=False).results == [0, 1]


def _sockets_of_a_client():
    def sockets():
        links = [entry for entry in pathlib.Path("/proc/self/fd").iterdir() if entry.is_socket()]
        return len(links)

    port = free_port()
    server = dist.TCPStore("127.0.0.1", port, 1, True)
    server.add("accepted", 1)
    before = sockets()
    client = dist.TCPStore("127.0.0.1", port, 1, False)
    for _ in range(10):  # the server accepts one connection between two requests
        client.add("accepted", 1)
    return (sockets() - before) // 2  # both ends are in this process


def connections_per_client():
    return alone(_sockets_of_a_client, shim=False)


def _thread_runs_in_rendezvous(port, early):
    """The late rank comes once a thread of the early one has run, or else after a second."""
    rank, sign, ran = int(os.environ["TEST_RANK"]), pathlib.Path("ran"), None
    if rank == early:
        threading.Timer(0.3, sign.touch).start()
        pathlib.Path("waiting").touch()
    else:
        wait_until(pathlib.Path("waiting").exists)
        ran = wait_until(sign.exists, 20 if os.environ["EXPECTED"] == "True" else 1)
    dist.init_process_group("gloo", f"tcp://127.0.0.1:{port}", rank=rank, world_size=2)
    dist.barrier()
    return ran


def threads_run_in_rendezvous(expected):
    """``expected`` only decides how long to wait before the answer is no."""
    options = dict(shim=False, store=None, EXPECTED=expected)
    return all(
        run(_thread_runs_in_rendezvous, free_port(), early, **options).results[1 - early]
        for early in (0, 1)
    )
