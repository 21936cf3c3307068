import os
import pathlib

import pytest
import torch
import torch.distributed as dist

from ..support.jobs import alone, run
from ..support.marks import posix
from ..support.processes import free_port, shimmed, succeeds

BATCH = dict(SLURM_JOB_ID=os.getpid(), SLURM_PROCID=0, SLURM_LOCALID=0, SLURM_NTASKS=2)
SRUN = dict(
    BATCH,
    SLURM_PROCID="{rank}",
    SLURM_LOCALID=0,
    SLURM_NODEID="{rank}",
    SLURM_STEP_ID=0,
    SLURM_STEP_NUM_TASKS=2,
    SLURM_NTASKS=16,
    SLURM_STEP_TASKS_PER_NODE="1(x2)",
    SLURM_STEP_NODELIST="127.0.0.[1-2]",
)
OPEN_MPI = dict(
    OMPI_COMM_WORLD_RANK="{rank}",
    OMPI_COMM_WORLD_SIZE=2,
    OMPI_COMM_WORLD_LOCAL_RANK="{rank}",
    OMPI_COMM_WORLD_LOCAL_SIZE=2,
    PMIX_NAMESPACE=f"prterun-host-{os.getpid()}@1",
)
HYDRA = dict(PMI_RANK="{rank}", PMI_SIZE=2, MPI_LOCALRANKID="{rank}", MPI_LOCALNRANKS=2)
TORCHRUNS = "RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE", "MASTER_ADDR"


def of_rank(rank, variables):
    return {name: str(value).format(rank=rank) for name, value in variables.items()}


def as_task(variables, function, *args):
    os.environ.update(of_rank(os.environ["TEST_RANK"], variables))
    return function(*args)


def tasks(variables, function, *args, **options):
    return run(as_task, variables, function, *args, store=None, **options)


def join(scheme="env"):
    method = pathlib.Path("store").absolute().as_uri() if scheme == "file" else "env://"
    before = "RANK" in os.environ
    dist.init_process_group("gloo", method)
    total = torch.tensor([dist.get_rank() + 1.0])
    dist.all_reduce(total)
    dist.barrier()
    return before, dist.get_rank(), total.item(), os.environ["LOCAL_RANK"]


def refusal(**arguments):
    with pytest.raises((ValueError, RuntimeError)) as caught:
        dist.init_process_group("gloo", **arguments)
    return str(caught.value)


def test_fails_without_the_shim():
    assert "variable RANK expected" in alone(refusal, shim=False, **of_rank(0, SRUN))


@pytest.mark.parametrize(
    "variables, scheme, local",
    [
        (SRUN, "env", "0"),
        (SRUN, "file", "0"),
        (dict(SRUN, WORLD_SIZE=" 2", MASTER_PORT=free_port()), "env", "0"),
        (dict(SRUN, PMI_RANK="{rank}", PMI_SIZE=2, SLURM_STEP_ID=1), "env", "0"),
        (OPEN_MPI, "env", "1"),
        (dict(SRUN, SLURM_PROCID=0, **HYDRA), "env", "1"),
    ],
)
def test_two_tasks_make_one_world(variables, scheme, local):
    outcome = tasks(variables, join, scheme)
    assert outcome.results == [(False, 0, 3, "0"), (False, 1, 3, local)]
    assert len(outcome.messages) == 1 and outcome.said("2 tasks were joined", "--disable cluster")


def test_disabling_it_stops_that():
    assert "RANK expected" in alone(refusal, DDP_COMPAT_DISABLE="cluster", **of_rank(0, SRUN))


def join_as_the_task(terminal):
    os.environ.update(SLURM_PTY_PORT=terminal, SLURM_TASK_PID=str(os.getpid()))
    return join()


@posix
def test_tasks_with_a_terminal_are_joined_unless_a_shell_runs_the_script():
    assert [total for _, _, total, _ in tasks(SRUN, join_as_the_task, "4000").results] == [3, 3]
    # The harness gives the rank a process group of its own, as an interactive shell would.
    shell = dict(of_rank(0, SRUN), SLURM_PTY_PORT=4000, SLURM_TASK_PID=os.getpid())
    assert "as is a command at a prompt" in alone(refusal, **shell)


def join_by_itself(port):
    before = dict(os.environ)
    rank = int(os.environ["SLURM_PROCID"])
    dist.init_process_group("gloo", f"tcp://127.0.0.1:{port}", rank=rank, world_size=2)
    dist.barrier()
    return dict(os.environ) == before


def test_a_script_that_knows_slurm_is_left_alone():
    outcome = tasks(SRUN, join_by_itself, free_port(), DDP_COMPAT_STRICT=1)
    assert outcome.results == [True, True] and not outcome.messages


def test_strict_mode_raises():
    assert "strict mode" in alone(refusal, DDP_COMPAT_STRICT=1, **of_rank(0, SRUN))


@pytest.mark.parametrize(
    "variables, words",
    [
        (BATCH, "A batch script is one process"),
        (dict(BATCH, SLURM_STEP_ID=4294967290), "srun python -m ddp_compat --enable cluster"),
        (dict(SRUN, SLURM_PROCID=""), "SLURM_PROCID is ''"),
        (dict(SRUN, SLURM_PROCID=2), "SLURM_PROCID is 2 and SLURM_STEP_NUM_TASKS is 2"),
        (dict(SRUN, SLURM_STEP_NUM_TASKS="two"), "SLURM_STEP_NUM_TASKS is 'two'"),
        (dict(SRUN, SLURM_LOCALID=-1), "SLURM_LOCALID is -1"),
        (dict(SRUN, SLURM_STEP_NODELIST="n[1-"), "SLURM_STEP_NODELIST is 'n[1-'"),
        (dict(SRUN, WORLD_SIZE=8), "WORLD_SIZE is 8, but srun's SLURM_STEP_NUM_TASKS is 2"),
        (dict(OPEN_MPI, OMPI_COMM_WORLD_LOCAL_SIZE=1), "-x MASTER_ADDR=HOST"),
        (dict(PMI_RANK=0, PMI_SIZE=2), "-genv MASTER_ADDR HOST"),
        (dict(PMI_RANK=0), "PMI_SIZE is not set"),
    ],
)
def test_says_what_is_wrong(variables, words):
    text = alone(refusal, **of_rank(0, variables))
    assert words in text and "test_cluster.py:" in text


def test_jobs_and_steps_get_different_ports(monkeypatch):
    from ddp_compat.launch import schedulers

    def port(job, step):
        monkeypatch.setenv("SLURM_JOB_ID", str(job))
        monkeypatch.setenv("SLURM_STEP_ID", str(step))
        return schedulers.master_port(schedulers.scheduler())

    ports = [port(job, step) for job in range(67_000_000, 67_000_300) for step in range(8)]
    assert len(set(ports)) == len(ports) and 1024 < min(ports) < max(ports) < 29400


EXPORTS = f"""
import argparse, os
parser = argparse.ArgumentParser()
parser.add_argument("--local_rank", required=True)
print(parser.parse_args().local_rank, *map(os.environ.get, {TORCHRUNS}))
"""


@pytest.mark.parametrize(
    "variables, expected",
    [
        (SRUN, "0 1 2 0 1 127.0.0.1"),
        (dict(OPEN_MPI, OMPI_COMM_WORLD_SIZE=4), "1 1 4 1 2 None"),
        (dict(SRUN, RANK=5, WORLD_SIZE=8, LOCAL_RANK=1), "1 5 8 1 None None"),
    ],
)
def test_naming_the_patch_exports_from_the_start(variables, expected):
    finished = succeeds(shimmed("--enable", "cluster", "-c", EXPORTS, **of_rank(1, variables)))
    assert finished.out.strip() == expected
    assert bool(finished.err) == ("RANK" in variables)


def enable_and_disable():
    import ddp_compat

    before = dict(os.environ)
    ddp_compat.enable("cluster")
    during = os.environ.get("RANK")
    ddp_compat.disable("cluster")
    return during, dict(os.environ) == before


def test_disable_takes_the_variables_away():
    assert alone(enable_and_disable, **of_rank(1, SRUN)) == ("1", True)
    assert alone(enable_and_disable, **BATCH) == (None, True)


def test_a_malformed_variable_is_named_before_the_script_goes_on_alone():
    outcome = run(enable_and_disable, ranks=1, store=None, **dict(SRUN, SLURM_PROCID="x"))
    assert outcome.results == [(None, True)] and outcome.said("SLURM_PROCID is 'x'")
