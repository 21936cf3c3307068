import os
import socket
import time

import pytest
import torch.distributed as dist

from ..support.jobs import alone, run
from ..support.marks import linux
from ..support.processes import free_port

QUICK = {"DDP_COMPAT_WAIT_SECONDS": 1}


def join(scheme, port, ranks, world_size, delays=(0, 0, 0)):
    index = int(os.environ["TEST_RANK"])
    time.sleep(delays[index])
    if scheme == "env":
        os.environ.update(MASTER_ADDR="127.0.0.1", MASTER_PORT=str(port))
        os.environ.update(RANK=str(ranks[index]), WORLD_SIZE=str(world_size))
        dist.init_process_group("gloo")
    else:
        method = (
            f"tcp://127.0.0.1:{port}" if scheme == "tcp" else "file://" + os.path.abspath("meet")
        )
        dist.init_process_group("gloo", method, rank=ranks[index], world_size=world_size)
    dist.barrier()
    time.sleep(0.2)


def start(scheme, ranks, world_size, *delays, **options):
    arguments = scheme, options.pop("port", free_port()), ranks, world_size, *delays
    return run(join, *arguments, ranks=len(ranks), store=None, **QUICK, **options)


def test_waits_in_silence_without_the_shim():
    outcome = start("env", [0], 3, shim=False, seconds=2)
    assert outcome.hung and outcome.output == ""


@linux
@pytest.mark.parametrize("scheme", ["env", "tcp", "file"])
@pytest.mark.parametrize("ranks, missing", [([0], "ranks 1-2"), ([0, 2], "rank 1")])
def test_says_who_has_arrived(scheme, ranks, missing):
    outcome = start(scheme, ranks, 3, until="Rank 0 has waited.*\n")
    assert outcome.hung
    assert outcome.said(
        rf"{len(ranks)} of 3 ranks have arrived at (127.0.0.1:\d+|file://\S+); missing: {missing}",
        r"test_rendezvous.py:\d+",
        "No launcher",
        "--nproc-per-node 3",
    )


@linux
def test_counts_a_rank_that_has_no_shim_but_does_not_name_it():
    outcome = start("tcp", [0, 1], 3, (0.3, 0), shim=[0], until="waited.*\n")
    assert outcome.said("[12] of 3 ranks") and not (
        "2 of 3" in outcome.output and "missing" in outcome.output
    )


def test_unreachable_master():
    port = free_port()
    outcome = start("env", [1], 2, port=port, until="waited.*\n", LOCAL_RANK=0)
    assert outcome.said(f"cannot reach the master at 127.0.0.1:{port}", "Rank 0 must be listening")
    assert outcome.said("A launcher started") and " of 2" not in outcome.output


@pytest.mark.parametrize("scheme", ["env", "file"])
def test_keeps_waiting_for_a_slow_rank(scheme):
    outcome = start(scheme, [0, 1], 2, (0, 2.5))
    assert outcome.results == [None, None] and len(outcome.messages) == 1


def test_a_prompt_start_is_silent():
    outcome = run(join, "env", free_port(), [0, 1], 2, store=None)
    assert outcome.results == [None, None] and outcome.messages == []


@pytest.mark.parametrize("scheme", ["env", "file"])
def test_two_processes_with_one_rank(scheme):
    outcome = start(scheme, [1, 1], 3, (0, 0.5))
    assert outcome.said(r"two processes \(\d+ and \d+\) claim rank 1")


def failure(backend="gloo"):
    with pytest.raises(Exception) as caught:
        dist.init_process_group(backend)
    return [kind.__name__ for kind in caught.type.__mro__], str(caught.value)


def variables(**changed):
    return dict(
        dict(RANK=0, WORLD_SIZE=1, MASTER_ADDR="127.0.0.1", MASTER_PORT=free_port()), **changed
    )


@pytest.mark.parametrize(
    "changed, words",
    [
        ({"RANK": "zero"}, "RANK is 'zero', which is not a whole number"),
        ({"MASTER_PORT": "29500/tcp"}, "MASTER_PORT is '29500/tcp'"),
        ({"RANK": None, "MASTER_ADDR": None}, "RANK, MASTER_ADDR not set: no launcher"),
    ],
)
def test_torchs_own_error_gains_the_fix(changed, words):
    kinds, text = alone(failure, shim=False, **variables(**changed))
    outcome = run(failure, ranks=1, store=None, **variables(**changed))
    ((our_kinds, our_text),) = outcome.results
    assert our_kinds == kinds and our_text.startswith(text)
    assert words in our_text and "--nproc-per-node" in our_text
    assert outcome.messages == []  # the script caught it


@pytest.mark.parametrize("rank", [2, -2])
def test_rank_outside_the_world(rank):
    kinds, text = alone(failure, **variables(RANK=rank, WORLD_SIZE=2))
    assert "ValueError" in kinds and f"RANK is {rank} and WORLD_SIZE is 2" in text


def test_port_in_use():
    with socket.socket() as taken:
        taken.bind(("127.0.0.1", 0))
        taken.listen()
        port = taken.getsockname()[1]
        kinds, text = alone(failure, **variables(MASTER_PORT=port))
    assert "RuntimeError" in kinds and f"Port {port} is in use" in text and "MASTER_PORT" in text


@pytest.mark.skipif(dist.is_nccl_available(), reason="this build has nccl")
def test_nccl_missing_fails_before_the_wait():
    kinds, text = alone(failure, "NCCL", **variables(WORLD_SIZE=2))
    assert kinds[0] == "RuntimeError" and "backend='gloo'" in text
