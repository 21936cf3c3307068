"""Word the command that would start this script properly."""

import os
import sys
from typing import Any

from . import schedulers


def command(options: str) -> str:
    """Return our command for this script, without its arguments, which may hold secrets."""
    spec = getattr(sys.modules["__main__"], "__spec__", None)
    script = [f"-m {spec.name}"] if spec else sys.argv[:1]
    words = ["python -m ddp_compat", options, *script, "..." if sys.argv[1:] else ""]
    return " ".join(filter(None, words))


def launch_command(ranks: Any = "N") -> str:
    """Return the command that starts this many ranks on one machine."""
    return command(f"--nproc-per-node {ranks}")


def how_to_start(ranks: Any = "N") -> str:
    """Return the fix for a process that lacks the variables of torch's launcher."""
    source, exporting = schedulers.scheduler(), command("--enable cluster")
    if source is not None:  # a launcher in each task would make a world of each
        return f"To have them taken from {source.command}'s own, use: {source.command} {exporting}"
    fix = (
        f"To start the ranks, use: {launch_command(ranks)}  To run as a world of one, use:"
        f" {command('--enable single-process')}"
    )
    if "SLURM_JOB_ID" in os.environ:
        fix += "  A batch script is one process, as is a command at a prompt: to start SLURM's"
        fix += f" tasks, use: srun {exporting}"
    return fix
