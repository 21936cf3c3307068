"""Run a function on each rank of a real gloo job.

Ranks are forked from a server that has imported torch but not ddp_compat, so a job takes
milliseconds to start, and a rank without the shim has never loaded it.
"""

import contextlib
import datetime
import multiprocessing
import os
import pathlib
import pickle
import re
import sys
import tempfile
import traceback

import torch
import torch.distributed as dist

from . import devices
from .processes import TIMEOUT, environment, free_port, wait_until

if sys.platform == "win32":
    _context = multiprocessing.get_context("spawn")
else:
    _context = multiprocessing.get_context("forkserver")
    _context.set_forkserver_preload(["pytest", "torch", "torch._dynamo", "torch.optim"])


class Outcome:
    def __init__(self, results, codes, output, marked):
        self.codes, self.output, self._results, self._marked = codes, output, results, marked
        self.messages = re.findall(r"\[ddp_compat [a-z-]+\].*", output)

    @property
    def hung(self):
        """It printed ``until`` and had not ended. Without a marker, a slow start looks the same."""
        return self._marked and None in self.codes and not any(self.codes)

    @property
    def results(self):
        assert self.codes == [0] * len(self.codes), f"{self.codes}\n{self.output}"
        return self._results

    def said(self, *patterns):
        """The shim's output holds every pattern."""
        text = self.output[self.output.find("[ddp_compat") :] if self.messages else ""
        missing = [pattern for pattern in patterns if not re.search(pattern, text)]
        assert not missing, f"{missing} not in:\n{self.output}"
        return True


def _rank_main(function, args, folder, variables, shim, method, backend):
    log = os.open(os.path.join(folder, "log"), os.O_WRONLY | os.O_APPEND)
    for stream in (1, 2):
        os.dup2(log, stream)
    if sys.platform != "win32":
        os.setsid()  # so that its own children can be ended with it
    os.environ.clear()
    os.environ.update(variables)
    os.chdir(folder)
    torch.set_num_threads(1)
    rank, status = os.environ["TEST_RANK"], 1
    try:
        if "TEST_DEVICE" in os.environ:
            backend = devices.prepare(int(rank))
        if shim:
            import ddp_compat  # noqa: F401
        if method:
            size, timeout = int(os.environ["TEST_RANKS"]), datetime.timedelta(seconds=TIMEOUT)
            dist.init_process_group(backend, method, timeout, size, int(rank))
        pathlib.Path(f"{folder}/result{rank}").write_bytes(pickle.dumps(function(*args)))
        if method and dist.is_initialized():
            dist.barrier()
        status = 0
    except BaseException:
        traceback.print_exc()
    sys.stdout.flush()
    sys.stderr.flush()
    pathlib.Path(folder, f"status{status}.{rank}").touch()
    os._exit(status)  # tearing gloo down now and then aborts


def _codes(processes, folder):
    """Python 3.6's fork server loses the status of a process that leaves by ``os._exit``."""
    codes = [process.exitcode for process in processes]
    for rank, code in enumerate(codes):
        for status in (0, 1):
            if code is not None and pathlib.Path(folder, f"status{status}.{rank}").exists():
                codes[rank] = status
    return codes


def run(
    function,
    *args,
    ranks=2,
    shim=True,
    store="file",
    backend="gloo",
    fails=False,
    until=None,
    linger=0,
    seconds=TIMEOUT,
    **env,
):
    """Run the job, and require that every rank succeeds within ``seconds``.

    ``fails=True`` requires that a rank fails instead, and ``fails=None`` accepts any ending.
    A job whose output matches ``until`` is stopped ``linger`` seconds later, however it stands.
    With ``until``, one rank's failure does not stop the others.
    ``shim`` may list ranks. With ``store=None`` no process group is made.
    """
    with tempfile.TemporaryDirectory() as folder:
        log = pathlib.Path(folder, "log")
        log.touch()
        methods = {
            "file": pathlib.Path(folder, "store").as_uri(),
            "tcp": f"tcp://127.0.0.1:{free_port()}",
        }
        processes = []
        try:
            for rank in range(ranks):
                variables = environment(TEST_RANK=rank, TEST_RANKS=ranks, **env)
                shimmed = shim if isinstance(shim, bool) else rank in shim
                arguments = function, args, folder, variables, shimmed, methods.get(store), backend
                processes.append(_context.Process(target=_rank_main, args=arguments))
                processes[-1].start()

            def marked():
                return bool(until and re.search(until, log.read_text(errors="replace"), re.S))

            def ended():
                codes = _codes(processes, folder)
                return None not in codes or (any(codes) and not until)

            wait_until(lambda: ended() or marked(), seconds)
            wait_until(ended, linger)
            codes = _codes(processes, folder)
        finally:
            for process in processes:
                if sys.platform != "win32":
                    with contextlib.suppress(ProcessLookupError, PermissionError):
                        os.killpg(process.pid, 9)
                if process.exitcode is None:
                    with contextlib.suppress(ProcessLookupError):
                        os.kill(process.pid, 9)
                process.join()
        files = [pathlib.Path(folder, f"result{rank}") for rank in range(ranks)]
        results = [
            pickle.loads(f.read_bytes()) if code == 0 else None for f, code in zip(files, codes)
        ]
        outcome = Outcome(results, codes, log.read_text(errors="replace"), marked())
        as_expected = any(codes) if fails else codes == [0] * ranks
        assert as_expected or fails is None or marked(), f"{codes}\n{outcome.output}"
        return outcome


def alone(function, *args, **options):
    """The result of one process with no process group."""
    return run(function, *args, ranks=1, store=None, **options).results[0]
