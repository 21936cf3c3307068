import multiprocessing
import os
import re

import pytest
import torch
import torch.distributed as dist

from ..support.jobs import run
from ..support.marks import gpus, posix, torch_from
from ..support.processes import Python, free_port, shimmed

TWO_MACHINES = """
import os, torch.distributed as dist
os.environ["RANK"] = os.environ["TEST_RANK"]
number = {}
dist.init_process_group("gloo", {})
dist.barrier()
"""
SPAWNS = """
import sys, torch, torch.distributed as dist
def main(rank):
    dist.init_process_group("gloo", {}, rank=rank, world_size=2)
    __import__("time").sleep(20)
if __name__ == "__main__":
    torch.multiprocessing.spawn(main, nprocs=2)
"""


def execute(path):
    with open(path) as source:
        exec(compile(source.read(), path, "exec"), {})


def launched(**changed):
    variables = dict(LOCAL_RANK=0, WORLD_SIZE=2, MASTER_ADDR="127.0.0.1", MASTER_PORT=free_port())
    return dict(variables, store=None, **changed)


@pytest.mark.parametrize(
    "number, argument, wait",
    [("0", "rank=int(os.environ['LOCAL_RANK'])", 600), ("0", "rank=number", 0.5)],
)
def test_the_local_rank_as_the_rank(script, number, argument, wait):
    source = TWO_MACHINES.format(number, argument).replace('os.environ["TEST_RANK"]', '"1"')
    options = launched(ranks=1, until=r"RANK is 1.*\n", DDP_COMPAT_WAIT_SECONDS=wait)
    outcome = run(execute, script(source), **options)
    assert outcome.said("rank=0, which is LOCAL_RANK, but RANK is 1", "train.py:4", "Pass rank=")


def test_ranks_in_another_order_are_a_method(script):
    path = script(TWO_MACHINES.format("1 - int(os.environ['RANK'])", "rank=number"))
    outcome = run(execute, path, **launched(DDP_COMPAT_STRICT=1))
    assert outcome.results == [None, None] and not outcome.messages


@torch_from(1, 9)
def test_torchrun_around_a_script_that_spawns(script):
    path = script(SPAWNS.format("'env://'"))
    with Python("-m", "ddp_compat", "--nproc-per-node", 2, path) as job:
        try:
            job.wait_for(r"train.py:3.*several copies of this script, and each spawns.*no launcher")
        finally:
            job.process.terminate()
            job.finish()


def join_and_stay(rank, size):
    dist.init_process_group("gloo", rank=rank, world_size=size)
    dist.barrier()
    os._exit(0)


def fork_ranks(apart):
    first, size = (2 * int(os.environ["TEST_RANK"]), 4) if apart else (0, 3)
    context = multiprocessing.get_context("fork")
    children = [context.Process(target=join_and_stay, args=(first + at, size)) for at in (0, 1)]
    for child in children:
        child.start()
    for child in children:
        child.join(30 if apart else 2)
        child.terminate()
    return [child.exitcode for child in children]


@posix
def test_copies_that_number_their_children_alike():
    outcome = run(fork_ranks, False, **launched(LOCAL_WORLD_SIZE=2))
    assert outcome.said("claim rank", "each spawns its own ranks")


def set_the_variable_and_fork():
    os.environ["LOCAL_WORLD_SIZE"] = "2"
    return fork_ranks(False)


@posix
def test_two_runs_of_a_script_that_spawns_are_not_blamed_on_a_launcher():
    outcome = run(set_the_variable_and_fork, **launched(LOCAL_RANK=None))
    assert outcome.said("left from an earlier run") and "copies" not in outcome.output


@posix
def test_copies_that_number_their_children_apart_are_left_alone():
    outcome = run(fork_ranks, True, **launched(LOCAL_WORLD_SIZE=2))
    assert outcome.results == [[0, 0], [0, 0]] and not outcome.messages


def ask_for_nccl_with_two_gpus():
    torch.cuda.device_count, dist.is_nccl_available = lambda: 2, lambda: True
    from ddp_compat.launch import wrong_launch
    from ddp_compat.launch.address import Address

    mistakes = (wrong_launch.evident(Address(2, 4), backend) for backend in ("nccl", "gloo"))
    return [mistake and str(mistake) for mistake in mistakes]


@pytest.mark.parametrize(
    "local_rank, visible, speaks", [(2, None, True), (1, None, False), (2, "4,5", False)]
)
def test_more_ranks_than_gpus_before_the_rendezvous(local_rank, visible, speaks):
    variables = dict(LOCAL_RANK=local_rank, LOCAL_WORLD_SIZE=4, CUDA_VISIBLE_DEVICES=visible)
    ((nccl, gloo),) = run(ask_for_nccl_with_two_gpus, ranks=1, store=None, **variables).results
    assert gloo is None and bool(nccl) == speaks
    assert not speaks or re.search("4 ranks, but torch sees 2 GPUs.*--nproc-per-node 2", nccl)


@gpus(1)
def test_more_ranks_than_real_gpus(script):
    path = script("import os, torch\ntorch.cuda.set_device(int(os.environ['LOCAL_RANK']))")
    count = torch.cuda.device_count()
    finished = shimmed("--nproc-per-node", count + 1, path)
    assert f"--nproc-per-node {count} " in finished.err and "train.py:2" in finished.err
