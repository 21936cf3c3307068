"""Two ranks train under the real programs, on loopback. Each test skips without its program."""

import re
import shlex
import shutil
import subprocess
import sys

import pytest

from ..support import slurm
from ..support.processes import Python, python, succeeds, wait_until

TRAINS = """
import os, sys, torch, torch.distributed as dist
early = os.environ.get("RANK")
dist.init_process_group("gloo")
rank = dist.get_rank()
model = torch.nn.Linear(1, 1, bias=False)
model.weight.data.fill_(1)
wrapper = getattr(torch.nn.parallel, "DistributedDataParallelCPU", None)
wrapped = (wrapper or torch.nn.parallel.DistributedDataParallel)(model)
wrapped(torch.full((1, 1), 1.0 + 2 * rank)).sum().backward()
torch.optim.SGD(model.parameters(), 1).step()
facts = early, rank, dist.get_world_size(), os.environ["LOCAL_RANK"], model.weight.item()
os.write(1, ("trained %s %s %s %s %s\\n" % facts).encode())
dist.barrier()
os._exit(0)
"""
SHIM = [sys.executable, "-m", "ddp_compat"]
THROUGH_A_WRAPPER = [sys.executable, "-c", "import subprocess, sys; subprocess.call(sys.argv[1:])"]
OPEN_MPI = ["--oversubscribe", "--host", "127.0.0.1:2", "--mca", "oob_tcp_if_include", "lo"]
AS_ROOT = dict(OMPI_ALLOW_RUN_AS_ROOT=1, OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1)


def trained(program, *arguments, **variables):
    with Python(*arguments, executable=program, **variables) as job:
        try:
            out = succeeds(job.finish()).out
        finally:
            job.process.terminate()  # its tasks are in other sessions, so it must end them
    return sorted(line[8:] for line in out.splitlines() if line.startswith("trained"))


def find(names, banner):
    for program in filter(None, map(shutil.which, names)):
        if banner in subprocess.run([program, "--version"], stdout=subprocess.PIPE).stdout:
            return program
    return pytest.skip(f"needs {names[0]}")


def test_open_mpi(script):
    mpirun = find(["mpirun.openmpi", "mpirun"], b"Open MPI")
    lines = trained(mpirun, *OPEN_MPI, "-n", 2, *SHIM, script(TRAINS), **AS_ROOT)
    assert lines == ["None 0 2 0 -1.0", "None 1 2 1 -1.0"]


def test_mpich_through_a_wrapper(script):
    mpiexec = find(["mpiexec.hydra", "mpiexec"], b"HYDRA")
    options = "-launcher", "fork", "-hosts", "127.0.0.1", "-iface", "lo", "-n", 2
    lines = trained(mpiexec, *options, *THROUGH_A_WRAPPER, *SHIM, script(TRAINS))
    assert lines == ["None 0 2 0 -1.0", "None 1 2 1 -1.0"]


@pytest.fixture(scope="module")
def config():
    if slurm.why_not():
        pytest.skip(slurm.why_not())
    with slurm.cluster() as path:
        yield path


def test_srun_over_two_nodes(script, config):
    lines = trained("srun", "--nodes=2", "--ntasks=2", *SHIM, script(TRAINS), SLURM_CONF=config)
    assert lines == ["None 0 2 0 -1.0", "None 1 2 0 -1.0"]


def test_sbatch(script, config, tmp_path):
    source = """
        #!/bin/sh
        #SBATCH --nodes=1 --ntasks=2 --time=2 --output=out
        "$PYTHON" -m ddp_compat --enable cluster -c 'import os; print("batch", os.getenv("RANK"))'
        srun "$PYTHON" -m ddp_compat --enable cluster train.py
        touch over
    """
    script(TRAINS)
    options = dict(cwd=tmp_path, SLURM_CONF=config, PYTHON=sys.executable)
    # Submitted from a step, as from an interactive shell, it inherits that step's variables.
    trained("srun", "--ntasks=1", "sbatch", script(source, "job.sh"), **options)
    assert wait_until((tmp_path / "over").exists)
    lines = sorted((tmp_path / "out").read_text().splitlines())
    ours = [line for line in lines if line.startswith(("batch", "trained"))]
    assert ours == ["batch None", "trained 0 0 2 0 -1.0", "trained 1 1 2 1 -1.0"], lines


AT_A_PROMPT = """
import os, pty, sys
pid, terminal = pty.fork()
if pid == 0:
    os.execvp("srun", ["srun", "--nodes=1", "--ntasks=2", "--pty", "bash", "--norc"])
os.write(terminal, sys.argv[1].encode() + b"; exit\\n")
with open(terminal, "rb", buffering=0) as screen:
    for line in screen:
        os.write(1, line)
"""


def test_a_command_at_the_prompt_of_srun_is_no_task_but_its_own_tasks_are(script, config):
    show = script("import os; print('world', os.getenv('WORLD_SIZE'))")
    command = " ".join(map(shlex.quote, [*SHIM, "--enable", "cluster", show]))
    typed = f"{command}; srun --overlap --ntasks=2 {command} </dev/null"
    out = python("-c", AT_A_PROMPT, typed, SLURM_CONF=config).out
    assert re.findall(r"world (\w+)", out) == ["None", "2", "2"], out
