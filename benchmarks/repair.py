"""One repair against a fresh wrap without the shim."""

import gc
import logging

import torch.distributed as dist
from common import compare, make_model, on_ranks, seconds, stepper
from torch.nn.parallel import DistributedDataParallel

import ddp_compat
from ddp_compat.core.findings import REPAIRED, Finding
from ddp_compat.ddp import registry


def main(width):
    logging.getLogger("ddp_compat").setLevel(logging.ERROR)
    model = make_model(width=width)

    def measure(ours):
        gc.collect()
        model.float()
        if not ours:
            ddp_compat.disable()
            dist.barrier()
            wrappers = []  # kept, so that freeing it is not timed
            return seconds(lambda: wrappers.append(DistributedDataParallel(model)))
        ddp_compat.enable()
        wrapper = DistributedDataParallel(model.double())
        stepper(wrapper, batch=2)()
        wrapper.zero_grad()
        tracked = registry.by_id[id(wrapper.float())]
        mistake = Finding.here("recast", "cast-after-wrap", "", "", REPAIRED)
        dist.barrier()
        return seconds(lambda: tracked.after_foreign_cast(wrapper, mistake))

    size = sum(parameter.numel() for parameter in model.parameters()) / 1e6
    compare(f"{size:.1f} M weights, fresh wrap against repair", measure, rounds=20)


if __name__ == "__main__":
    for layer_width in (64, 512):
        on_ranks(2, main, layer_width)
