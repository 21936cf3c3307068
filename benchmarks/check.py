"""What --check, with the default patches, adds to a step that takes its batch from a loader."""

import argparse
import gc
import time

import torch
from common import compare, make_model, on_ranks
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader, DistributedSampler

import ddp_compat

WARM_UP, STEPS, BATCH = 17, 24, 32  # the warm-up passes the checks of the first inputs
CLOCKS = {"wall": time.perf_counter, "cpu": time.process_time}


def main(tensors, rounds, clock, alone):
    model = make_model(tensors)
    data = torch.randn(torch.distributed.get_world_size() * BATCH * (WARM_UP + STEPS), 64)
    loader = DataLoader(data, BATCH, sampler=DistributedSampler(data))

    def measure(ours):
        gc.collect()  # the last wrapper must be gone, or disable() would leave its taps
        ddp_compat.disable()
        model.double().float()  # and so must its hooks
        if ours and not alone:
            ddp_compat.enable()
        if ours:
            ddp_compat.enable("check")
        wrapper = DistributedDataParallel(model)
        optimizer = torch.optim.SGD(wrapper.parameters(), lr=1e-6)
        for number, inputs in enumerate(loader):
            if number == WARM_UP:
                started = CLOCKS[clock]()
            optimizer.zero_grad()
            wrapper(inputs).pow(2).mean().backward()
            optimizer.step()
        return (CLOCKS[clock]() - started) / STEPS

    compare(f"a step in {clock} time, stock against --check", measure, rounds)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tensors", type=int, default=160)
    parser.add_argument("--ranks", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=12)
    parser.add_argument("--clock", choices=CLOCKS, default="wall")
    parser.add_argument("--alone", action="store_true", help="leave the default patches off")
    options = parser.parse_args()
    on_ranks(options.ranks, main, options.tensors, options.rounds, options.clock, options.alone)
