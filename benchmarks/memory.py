"""Resident memory over a wrap, many steps and many repairs. For Linux."""

import ctypes
import gc
import logging
import pathlib
import weakref

from common import make_model, on_ranks, say, seconds, stepper
from torch.nn.parallel import DistributedDataParallel

import ddp_compat


def megabytes():
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)
    return int(pathlib.Path("/proc/self/statm").read_text().split()[1]) * 4096 / 2**20


def large_model():
    for turn, ours in enumerate((False, True) * 2):
        (ddp_compat.enable if ours else ddp_compat.disable)()
        before = megabytes()
        wrapper = DistributedDataParallel(make_model(tensors=50, width=1024))
        if ours:
            wrapper.half().float()
        seconds(stepper(wrapper, batch=2), 5)
        held, weight = megabytes() - before, weakref.ref(wrapper.module[0].weight)
        del wrapper
        if turn < 2:  # these only warm the allocator and the imports
            continue
        side = "shim, after a repair" if ours else "stock"
        left = megabytes() - before
        say(f"100 MB, {side}: {held:.0f} MB; deleted: {left:.0f} MB; freed: {weight() is None}")


def long_run():
    wrapper = DistributedDataParallel(make_model(tensors=20))
    step = stepper(wrapper)

    def repaired_steps():
        wrapper.half().float()
        seconds(step, 100)

    seconds(repaired_steps, 5)
    readings = [megabytes()]
    for _ in range(4):
        seconds(repaired_steps, 25)
        readings.append(megabytes())
    growth = ", ".join(f"{reading - readings[0]:+.1f}" for reading in readings[1:])
    say(f"after each quarter of 10,000 steps and 100 repairs: {growth} MB")


def main():
    logging.getLogger("ddp_compat").setLevel(logging.ERROR)
    large_model()
    long_run()


if __name__ == "__main__":
    on_ranks(2, main)
