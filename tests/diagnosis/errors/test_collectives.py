"""Each job makes one mistake, or with ``fix`` takes one piece of the advice that it gets."""

import os
import pathlib
import pickle

import pytest
import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel as DDP

from ...support.advice import assert_cured, explained, here
from ...support.marks import case, gpus, posix
from ...support.processes import shimmed, wait_until
from ...support.training import Model, Trainer, rank


def trained():
    return Trainer(DDP(Model())).train(3).record()


def leave():
    pathlib.Path(f"result{rank()}").write_bytes(pickle.dumps(None))
    os._exit(0)


def fewer_steps(fix):
    trainer = Trainer(DDP(Model(buffers=False)))
    for step in range(5 if fix == "same number of batches" else 9):
        stop = torch.tensor([float((rank(), step) == (0, 5))])
        if fix == "all_reduce":
            dist.all_reduce(stop)
        if stop:
            break
        trainer.loss().backward()  # here
        trainer.step()
    return trainer.record() if fix or rank() else leave()


def uneven_list(fix):
    mine, sizes = torch.ones(2 + rank()), [2, 3]
    if fix == "all_gather_object":
        dist.all_gather_object([None, None], mine)
        return trained()
    if fix:
        mine, sizes = torch.cat([mine, torch.zeros(3 - len(mine))]), [3, 3]
    dist.all_gather([torch.empty(size) for size in sizes], mine)
    return trained()


def uneven_tensors(fix):
    mine = torch.ones(3 if fix else 2 + rank())
    dist.all_gather([torch.empty_like(mine), torch.empty_like(mine)], mine)
    return trained()


def transposed(fix):
    tensor = torch.ones(2, 3).t()
    (dist.send if rank() else dist.recv)(tensor.contiguous() if fix else tensor, 1 - rank())
    return trained()


def early_load(fix):
    if rank() == 0:
        with open("last.pt", "wb") as file:
            if not fix:
                dist.barrier()  # which stands for a slow disk
            torch.save(torch.ones(1), file)
    else:
        wait_until(lambda: os.path.exists("last.pt"))
    if fix:
        dist.barrier()
    torch.load("last.pt")
    return trained()


@pytest.mark.parametrize(
    "job, seen, fixes",
    [
        (
            fewer_steps,
            here(fewer_steps) + ": Rank 0 has ended.*, at step = 5",
            ["same number of batches", "all_reduce"],
        ),
        (uneven_list, r"all_gather needs one size.* \[2\] and \[3\]", ["Pad"]),
        case(uneven_list, "one size", ["all_gather_object"], since=(1, 8)),
        pytest.param(uneven_tensors, "different sizes", ["Pad"], marks=posix),
        (transposed, r"(send|recv) got a tensor of shape \[3, 2\]", ["contiguous()"]),
        (early_load, "last.pt was incomplete", ["dist.barrier()"]),
    ],
    ids=lambda value: getattr(value, "__name__", ""),
)
def test_the_cause_is_named_and_each_fix_works(job, seen, fixes):
    outcome = explained(job, None)
    assert outcome.said(seen)
    for fix in fixes:
        assert any(fix in message for message in outcome.messages)
        assert_cured(job, fix)


def old_damage():
    pathlib.Path(f"{rank()}.pt").touch()
    os.utime(f"{rank()}.pt", (0, 0))
    torch.load(f"{rank()}.pt")


def test_an_old_broken_file_is_not_blamed_on_a_race():
    outcome = explained(old_damage)
    assert outcome.codes == [1, 1] and outcome.messages == []


def transposed_on_a_gpu():
    dist.all_reduce(torch.ones(4, 4, device=f"cuda:{rank()}")[:, ::2])


@gpus(2)
def test_nccl_words_it_otherwise():
    assert explained(transposed_on_a_gpu, backend="nccl").said("all_reduce got a tensor")


ABORTS = """
import os, resource
def work(index):
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    os.abort()
if __name__ == "__main__":
    import torch.multiprocessing
    torch.multiprocessing.spawn(work)  # here
"""


@posix
def test_the_parent_speaks_for_a_spawned_rank_that_aborts(script):
    last = shimmed(script(ABORTS)).err.splitlines()[-1]
    assert "train.py:7: Process 0 aborted" in last and "all_gather_object" in last
