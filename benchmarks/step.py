"""What the default patches add to a healthy step."""

import argparse
import gc
import random
import statistics
import time

import torch
from common import compare, make_model, on_ranks, say, seconds, stepper
from torch.nn.parallel import DistributedDataParallel

import ddp_compat
from ddp_compat.ddp import checkin

WARM_UP = 17  # past the early check-ins; every block of INTERVAL steps then holds one
CLOCKS = {"wall": time.perf_counter, "CPU": time.process_time}
# What a step passes through. disable() would leave two of them in place for a live wrapper.
TAPPED = [
    (DistributedDataParallel, "forward"),
    (torch.distributed.Reducer, "prepare_for_backward"),
    (torch.autograd, "backward"),
]


def in_blocks(model, rounds):
    """End to end, with a fresh wrapper for each block. Too noisy to resolve one per cent."""

    def measure(ours):
        gc.collect()  # the last wrapper must be gone, or disable() would leave its taps
        model.double().float()  # and so must its hooks
        (ddp_compat.enable if ours else ddp_compat.disable)()
        step = stepper(DistributedDataParallel(model))
        seconds(step, WARM_UP)
        return seconds(step, checkin.INTERVAL)

    compare("in blocks, stock against shim", measure, rounds)


def step_by_step(model, rounds):
    """Pairs of neighbouring steps, for one of which torch has its own functions back."""
    ddp_compat.disable()
    functions = {False: [vars(owner)[name] for owner, name in TAPPED]}
    ddp_compat.enable()
    functions[True] = [vars(owner)[name] for owner, name in TAPPED]
    step, order = stepper(DistributedDataParallel(model)), random.Random(0)
    seconds(step, checkin.INTERVAL)

    def pair():
        timed = {}
        for ours in order.sample([False, True], 2):
            for (owner, name), function in zip(TAPPED, functions[ours]):
                setattr(owner, name, function)
            started = {name: clock() for name, clock in CLOCKS.items()}
            step()
            timed[ours] = {name: clock() - started[name] for name, clock in CLOCKS.items()}
        return timed[False], timed[True]

    blocks = [[pair() for _ in range(checkin.INTERVAL)] for _ in range(rounds)]
    stock = statistics.median(base["wall"] for block in blocks for base, _ in block)
    for clock in CLOCKS:
        report(clock, stock, [[ours[clock] - base[clock] for base, ours in b] for b in blocks])


def report(clock, stock, blocks):
    usual = sorted(extra for block in blocks for extra in block[:-1])
    check_in = statistics.median(block[-1] for block in blocks)
    # The median, between the ranks that bound it with 95% confidence.
    middle, reach = len(usual) // 2, round(len(usual) ** 0.5)
    low, added, high = (
        usual[middle + offset] + check_in / checkin.INTERVAL for offset in (-reach, 0, reach)
    )
    say(
        f"{stock * 1e3:.2f} ms + {added * 1e6:.0f} us of {clock} time ({low * 1e6:.0f} to"
        f" {high * 1e6:.0f}); ratio {1 + added / stock:.4f}; a check-in: {check_in * 1e3:.1f} ms"
    )


def main(tensors, rounds, blocks):
    (in_blocks if blocks else step_by_step)(make_model(tensors), rounds)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tensors", type=int, default=160)
    parser.add_argument("--ranks", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=30)
    parser.add_argument("--blocks", action="store_true", help="alternate disable() and enable()")
    options = parser.parse_args()
    on_ranks(options.ranks, main, options.tensors, options.rounds, options.blocks)
