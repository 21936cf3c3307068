"""What the default patches add to a healthy step."""

import argparse
import gc
import statistics
import time

from common import compare, make_model, on_ranks, say, seconds, stepper
from torch.nn.parallel import DistributedDataParallel

import ddp_compat
from ddp_compat.replicas import checkin, step

WARM_UP = 17  # past the early check-ins; each timed block then holds one regular check-in


def time_inside_the_shim():
    """A second view, steadier than a difference of two large numbers. It leaves out the taps."""
    spent = [0.0]

    def timed(function):
        def wrapper(*args, **kwargs):
            started = time.perf_counter()
            result = function(*args, **kwargs)
            spent[0] += time.perf_counter() - started
            return result

        return wrapper

    for name in ("before_forward", "on_arming", "after_backward"):
        setattr(step, name, timed(getattr(step, name)))
    return spent


def main(tensors, rounds):
    model, spent, inside = make_model(tensors), time_inside_the_shim(), []

    def measure(ours):
        gc.collect()  # the last wrapper must be gone, or disable() would leave its taps
        model.double().float()  # and so must its hooks
        (ddp_compat.enable if ours else ddp_compat.disable)()
        train = stepper(DistributedDataParallel(model))
        seconds(train, WARM_UP)
        spent[0] = 0.0
        result = seconds(train, checkin.INTERVAL)
        inside.extend([spent[0] / checkin.INTERVAL] * ours)
        return result

    compare("step, stock against shim", measure, rounds)
    micro = sorted(value * 1e6 for value in inside)
    say(f"inside the shim: {statistics.median(micro):.0f} us ({micro[0]:.0f} to {micro[-1]:.0f})")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tensors", type=int, default=160)
    parser.add_argument("--ranks", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=40)
    options = parser.parse_args()
    on_ranks(options.ranks, main, options.tensors, options.rounds)
