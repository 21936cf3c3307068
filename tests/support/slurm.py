"""Run a private SLURM cluster of two nodes, both on this machine's loopback interface."""

import contextlib
import os
import pathlib
import shutil
import socket
import subprocess
import sys
import tempfile

from .processes import environment, free_port, wait_until

NODES = "127.0.0.1", "127.0.0.2"  # these are only names: both daemons listen on 127.0.0.1
_PATH = os.pathsep.join([os.environ.get("PATH", ""), "/usr/sbin"])
_CONFIG = """
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort={ports[0]}
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
AuthInfo=socket={folder}/munge
SlurmUser=root
StateSaveLocation={folder}
SlurmdSpoolDir={folder}/spool-%n
SlurmctldPidFile={folder}/controller.pid
SlurmdPidFile={folder}/%n.pid
ProctrackType=proctrack/pgid
MpiDefault=none
MailProg=/bin/true
ReturnToService=2
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0
NodeName={nodes[0]} NodeHostname={host} NodeAddr=127.0.0.1 Port={ports[1]} CPUs=2
NodeName={nodes[1]} NodeHostname={host} NodeAddr=127.0.0.1 Port={ports[2]} CPUs=2
PartitionName=all Nodes=ALL Default=YES State=UP
"""


def _program(name):
    return shutil.which(name, path=_PATH)


def why_not():
    """Return the reason that the cluster cannot run here, or None."""
    programs = "munged", "slurmctld", "slurmd", "srun", "sbatch", "scancel", "sinfo"
    if sys.platform != "linux" or not all(map(_program, programs)):
        return "needs SLURM and munge"
    if os.getuid() != 0:
        return "SLURM's daemons need root"
    with contextlib.suppress(OSError):  # they listen on the address of the host's name
        if socket.gethostbyname(socket.gethostname()) == "127.0.0.1":
            return None
    return "the name of this host is not 127.0.0.1"


def _end(daemon):
    daemon.terminate()
    if not wait_until(lambda: daemon.poll() is not None, 10):
        daemon.kill()
    daemon.wait()


@contextlib.contextmanager
def cluster():
    """Yield the path of the cluster's configuration, for SLURM_CONF."""
    with contextlib.ExitStack() as running:
        folder = pathlib.Path(running.enter_context(tempfile.TemporaryDirectory()))
        folder.chmod(0o711)  # munge insists that its socket can be reached
        log, config = running.enter_context((folder / "log").open("w")), folder / "slurm.conf"
        host, ports = socket.gethostname().split(".")[0], [free_port() for _ in range(3)]
        config.write_text(_CONFIG.format(folder=folder, host=host, ports=ports, nodes=NODES))
        (folder / "key").touch(0o600)
        (folder / "key").write_bytes(os.urandom(64))
        variables = environment(SLURM_CONF=config)

        def start(name, *arguments):
            command = [_program(name), *arguments]
            running.callback(_end, subprocess.Popen(command, env=variables, stdout=log, stderr=log))

        def ask(name, *arguments):
            command = [_program(name), *arguments]
            return subprocess.run(command, env=variables, stdout=subprocess.PIPE, stderr=log).stdout

        def is_idle():
            return ask("sinfo", "--noheader", "--format=%D %t").strip() == b"2 idle"

        files = [f"--{name}-file={folder / name}" for name in ("key", "pid", "seed")]
        start("munged", "--foreground", f"--socket={folder}/munge", *files)
        assert wait_until((folder / "munge").exists, 10), (folder / "log").read_text()
        start("slurmctld", "-D")
        for node in NODES:
            start("slurmd", "-D", "-N", node)
        assert wait_until(is_idle, 30), (folder / "log").read_text()
        # A job's own daemon outlives the others unless it has reported to them.
        running.callback(wait_until, is_idle, 30)
        running.callback(ask, "scancel", "--partition=all")
        yield config
