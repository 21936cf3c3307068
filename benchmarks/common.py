"""What the benchmarks share: the model, the ranks, and a ratio with its spread."""

import os
import pathlib
import statistics
import sys
import tempfile
import time

import torch
import torch.distributed as dist


def make_model(tensors=160, width=64):
    torch.manual_seed(0)
    layers = [torch.nn.Linear(width, width) for _ in range(tensors // 2)]
    for layer in layers:  # or so deep a stack would compute on denormal numbers
        torch.nn.init.orthogonal_(layer.weight)
    return torch.nn.Sequential(*layers)


def stepper(model, batch=32):
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-6)
    first = next(model.parameters())
    inputs = torch.randn(batch, first.shape[1], dtype=first.dtype)

    def step():
        optimizer.zero_grad()
        model(inputs).pow(2).mean().backward()
        optimizer.step()

    return step


def seconds(function, times=1):
    started = time.perf_counter()
    for _ in range(times):
        function()
    return (time.perf_counter() - started) / times


def compare(label, measure, rounds):
    """``measure(ours)`` gives seconds. The two sides take turns at going first."""
    pairs = []
    for number in range(rounds):
        timed = {ours: measure(ours) for ours in (number % 2 == 0, number % 2 == 1)}
        pairs.append((timed[False], timed[True]))
    ratios = sorted(ours / base for base, ours in pairs)
    base, ours = (statistics.median(side) * 1e3 for side in zip(*pairs))
    say(
        f"{label}: {base:.2f} ms against {ours:.2f} ms; ratio {statistics.median(ratios):.3f}"
        f" (quartiles {ratios[rounds // 4]:.3f} to {ratios[-1 - rounds // 4]:.3f}, {rounds} rounds)"
    )


def say(text):
    if not dist.is_initialized() or dist.get_rank() == 0:
        print(text, flush=True)


def _rank(rank, ranks, method, function, arguments):
    torch.set_num_threads(1)
    dist.init_process_group("gloo", method, rank=rank, world_size=ranks)
    function(*arguments)
    dist.barrier()
    os._exit(0)  # tearing gloo down now and then aborts


def on_ranks(ranks, function, *arguments):
    if sys.platform == "linux":
        os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
    with tempfile.TemporaryDirectory() as folder:
        method = pathlib.Path(folder, "store").as_uri()
        torch.multiprocessing.spawn(_rank, (ranks, method, function, arguments), ranks)
