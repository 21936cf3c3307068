"""A step of the stand-in's optimizers on 64 Mi float32 parameters, uncut against in chunks."""

import itertools

import torch
from common import compare, say, seconds

import ddp_compat

SHAPES = [(2**15, 2**10)] + [(2**10, 2**10)] * 32  # an embedding, and as much again in layers
OPTIONS = {"FusedSGD": {"momentum": 0.9}, "FusedAdam": {}, "FusedLAMB": {}}


def temporary_mib(step):
    with torch.autograd.profiler.profile(profile_memory=True) as profile:
        step()
    events = [event for event in profile.kineto_results.events() if event.name() == "[memory]"]
    return max(itertools.accumulate(event.nbytes() for event in events)) / 2**20


def report(name, parameters):
    from apex import optimizers
    from apex.optimizers import chunks

    optimizer = getattr(optimizers, name)(parameters, lr=1e-3, weight_decay=0.01, **OPTIONS[name])
    optimizer.step()  # which allocates the state
    elements = chunks.CHUNK_ELEMENTS

    def step(cut):
        chunks.CHUNK_ELEMENTS = elements if cut else 2**40
        optimizer.step()
        chunks.CHUNK_ELEMENTS = elements

    uncut, cut = temporary_mib(lambda: step(False)), temporary_mib(lambda: step(True))
    say(f"{name}, temporary memory: {uncut:.0f} MiB uncut against {cut:.0f} MiB in chunks")
    compare(f"{name}, uncut against in chunks", lambda cut: seconds(lambda: step(cut)), rounds=4)


def main():
    ddp_compat.enable("apex-standin")
    torch.set_num_threads(1)
    parameters = [torch.nn.Parameter(torch.randn(shape)) for shape in SHAPES]
    for parameter in parameters:
        parameter.grad = torch.randn_like(parameter)
    for name in OPTIONS:
        report(name, parameters)


if __name__ == "__main__":
    main()
