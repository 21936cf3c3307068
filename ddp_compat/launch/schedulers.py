"""Read what srun and mpirun tell each task that they start."""

import os
import pathlib
import re
import zlib
from typing import Dict, NamedTuple, Optional

from .node_list import first_host
from .variables import Unusable, check_rank, malformed, number_in, text_of, whole_number

# SLURM numbers the batch script and salloc's shell from here, and they are no tasks of srun.
_FIRST_SPECIAL_STEP = 0xFFFFFFF0
# These ports are below those that systems hand out, and below torch's 29400 and 29500.
_FIRST_PORT, _PORTS = 13000, 16381
_PORTS_BETWEEN_STEPS = 6257
_TORCHS_PORT = 29500


class Scheduler(NamedTuple):
    """The command that starts tasks, and the names of its variables."""

    command: str
    rank: str
    world_size: str
    local_rank: str
    local_world_size: str = ""


_OPEN_MPI = Scheduler(
    "mpirun",
    "OMPI_COMM_WORLD_RANK",
    "OMPI_COMM_WORLD_SIZE",
    "OMPI_COMM_WORLD_LOCAL_RANK",
    "OMPI_COMM_WORLD_LOCAL_SIZE",
)
# Hydra is the launcher of MPICH and Intel MPI.
_HYDRA = Scheduler("mpirun", "PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID", "MPI_LOCALNRANKS")
_SRUN = Scheduler("srun", "SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_LOCALID")


def scheduler() -> Optional[Scheduler]:
    """Return the scheduler that started this process as one of its tasks, if any.

    In an allocation mpirun starts its daemons with srun, and their children inherit the daemons'
    SLURM variables, so mpirun comes first. ``srun --mpi=pmi2`` sets PMI_RANK, but no local rank.
    """
    if _OPEN_MPI.rank in os.environ:
        return _OPEN_MPI
    if _HYDRA.rank in os.environ and (_HYDRA.local_rank in os.environ or not _in_srun_step()):
        return _HYDRA
    if not _in_srun_step():
        return None
    return _SRUN if _SRUN.world_size in os.environ else _SRUN._replace(world_size="SLURM_NTASKS")


def numbering_the_ranks() -> Optional[Scheduler]:
    """Return the scheduler, unless its task is torchrun, which numbers ranks in its own way."""
    return None if "TORCHELASTIC_RUN_ID" in os.environ else scheduler()


def _in_srun_step() -> bool:
    """A batch script has SLURM_PROCID and SLURM_NTASKS too, but belongs to no step."""
    if "SLURM_STEP_ID" not in os.environ:
        return _SRUN.world_size in os.environ and not _typed_at_a_prompt()
    is_step = 0 <= (number_in("SLURM_STEP_ID") or 0) < _FIRST_SPECIAL_STEP
    return is_step and not _runs_as_batch() and not _typed_at_a_prompt()


def _typed_at_a_prompt() -> bool:
    """In ``srun -n4 --pty bash`` only task 0 has a terminal, and what is typed there runs alone.

    Tasks of ``srun --pty python``, and of an srun typed at that prompt, have SLURM_PTY_PORT too.
    They stay in their task's process group, whereas an interactive shell gives a command its own.
    """
    if "SLURM_PTY_PORT" not in os.environ or number_in(_SRUN.rank):
        return False
    try:
        return os.getpgid(int(text_of("SLURM_TASK_PID"))) != os.getpgrp()
    except (OSError, ValueError):
        return True


def _runs_as_batch() -> bool:
    """A batch script that was submitted from a step inherits that step's variables.

    On Linux the title of the daemon that started it tells: ``slurmstepd: [7.batch]``.
    """
    try:
        return b".batch]" in _of_process(_parent_of(text_of("SLURM_TASK_PID") or "none"), "cmdline")
    except OSError:
        return False


def ranks(source: Scheduler) -> Dict[str, int]:
    """Return this task's RANK and WORLD_SIZE, and its local ones where they are known."""
    rank, size = _required(source.rank), _required(source.world_size)
    check_rank(source.rank, rank, source.world_size, size)
    found = {"RANK": rank, "WORLD_SIZE": size}
    named = source.local_world_size in os.environ
    local_size = _required(source.local_world_size) if named else tasks_on_this_host(source)
    if local_size is not None:
        found["LOCAL_WORLD_SIZE"] = local_size
    if source.local_rank in os.environ:
        found["LOCAL_RANK"] = _required(source.local_rank)
        check_rank(source.local_rank, found["LOCAL_RANK"], source.world_size, size)
    return found


def master_address(source: Scheduler) -> str:
    """Return the host of rank 0."""
    if source.command == "srun":
        names = ("SLURM_STEP_NODELIST", "SLURM_JOB_NODELIST", "SLURM_NODELIST")
        name = next((name for name in names if name in os.environ), names[0])
        host = first_host(text_of(name))
        if host is None:
            error = malformed(name, os.environ.get(name), "a list of hosts such as gpu[01-04]")
            raise Unusable(error.kind, error.advice.cause, "Set MASTER_ADDR to the host of rank 0.")
        return host
    if _on_one_host(source):
        return "127.0.0.1"
    raise Unusable(
        "no-master-address",
        "mpirun does not tell its ranks the host of rank 0, and they are not known to share one.",
        "Set MASTER_ADDR to that host: mpirun "
        + ("-x MASTER_ADDR=HOST ..." if source is _OPEN_MPI else "-genv MASTER_ADDR HOST ..."),
    )


def master_port(source: Scheduler) -> int:
    """Return a port that every task of this job works out alike, and that other jobs do not."""
    if source is _OPEN_MPI:
        job = text_of("PMIX_NAMESPACE") or text_of("OMPI_MCA_ess_base_jobid")
    elif source is _HYDRA:
        job = _hydra_proxy() if _on_one_host(source) else text_of("SLURM_JOB_ID")
    else:
        job = text_of("SLURM_JOB_ID") or text_of("SLURM_JOBID")
    if not job:
        return _TORCHS_PORT
    number = int(job) if job.isdecimal() else zlib.crc32(os.fsencode(job))
    step = (number_in("SLURM_STEP_ID") or 0) if source.command == "srun" else 0
    return _FIRST_PORT + (number + step * _PORTS_BETWEEN_STEPS) % _PORTS


def _required(name: str) -> int:
    return whole_number(name, os.environ.get(name))


def _on_one_host(source: Scheduler) -> bool:
    size = _required(source.world_size)
    return size == 1 or tasks_on_this_host(source) == size


def tasks_on_this_host(source: Scheduler) -> Optional[int]:
    """Return how many of the job's tasks run on this host, where that is known."""
    if source.local_world_size:
        return number_in(source.local_world_size)
    # "2(x3),1" stands for three nodes with two tasks each, then one node with one.
    node = number_in("SLURM_NODEID") or 0
    for tasks, nodes in re.findall(r"(\d+)(?:\(x(\d+)\))?", text_of("SLURM_STEP_TASKS_PER_NODE")):
        node -= int(nodes or 1)
        if node < 0:
            return int(tasks)
    return number_in(source.world_size) if number_in("SLURM_NNODES") == 1 else None


def _hydra_proxy() -> str:
    """Return the id of the process that started this host's tasks, since Hydra names no job.

    It is the nearest ancestor that is not itself a task. Only Linux shows which that is.
    """
    pid = str(os.getppid())
    try:
        while b"\0PMI_RANK=" in b"\0" + _of_process(pid, "environ"):
            pid = _parent_of(pid)
    except OSError:
        return ""
    return pid


def _of_process(pid: str, name: str) -> bytes:
    return pathlib.Path(f"/proc/{pid}/{name}").read_bytes()


def _parent_of(pid: str) -> str:
    return _of_process(pid, "stat").rpartition(b")")[2].split()[1].decode()
