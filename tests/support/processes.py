"""Fresh interpreters, each with a time-out, and ended with all that they started."""

import contextlib
import os
import pathlib
import re
import signal
import socket
import subprocess
import sys
import tempfile
import time

ROOT = pathlib.Path(__file__).parents[2]
TIMEOUT = 90
_FOREIGN = re.compile(r"_?DDP_COMPAT_|RANK$|LOCAL_RANK$|WORLD_SIZE$|MASTER_|TORCHELASTIC_")


def environment(**variables):
    """Ours, less whatever would configure the shim or a launcher. None removes a variable."""
    merged = {name: value for name, value in os.environ.items() if not _FOREIGN.match(name)}
    path = [variables.pop("PYTHONPATH", None), ROOT, os.environ.get("PYTHONPATH")]
    merged.update(PYTHONPATH=os.pathsep.join(map(str, filter(None, path))), OMP_NUM_THREADS="1")
    if sys.platform != "win32":
        merged["GLOO_SOCKET_IFNAME"] = "lo" if sys.platform == "linux" else "lo0"
    merged.update(variables)
    return {name: str(value) for name, value in merged.items() if value is not None}


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def wait_until(condition, seconds=TIMEOUT):
    deadline = time.monotonic() + seconds
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.02)
    return bool(condition())


def _heed_ctrl_c():
    """A shell's background job ignores it, and children would inherit that."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)


class Python:
    """Use as a context manager, or through ``python``."""

    def __init__(self, *arguments, cwd=None, stdin=b"", executable=sys.executable, **variables):
        self._folder = tempfile.TemporaryDirectory()
        self._logs = [pathlib.Path(self._folder.name, name) for name in ("out", "err")]
        with self._logs[0].open("wb") as out, self._logs[1].open("wb") as err:
            self.process = subprocess.Popen(
                [str(executable), *map(str, arguments)],
                stdin=subprocess.PIPE,
                stdout=out,
                stderr=err,
                cwd=cwd and str(cwd),
                env=environment(**variables),
                start_new_session=True,
                preexec_fn=None if sys.platform == "win32" else _heed_ctrl_c,
            )
        self.process.stdin.write(stdin)
        self.process.stdin.close()
        self.read()

    def read(self):
        self.status = self.process.poll()
        self.out, self.err = (log.read_text(errors="replace") for log in self._logs)
        return self.out + self.err

    def wait_for(self, pattern):
        wait_until(lambda: re.search(pattern, self.read(), re.S) or self.status is not None)
        assert re.search(pattern, self.read(), re.S), self.read()

    def finish(self):
        assert wait_until(lambda: self.process.poll() is not None), "hung:\n" + self.read()
        self.read()
        return self

    def __enter__(self):
        return self

    def __exit__(self, *_):
        if sys.platform == "win32":
            subprocess.call(["taskkill", "/F", "/T", "/PID", str(self.process.pid)])
        else:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()
        self._folder.cleanup()


def python(*arguments, **options):
    with Python(*arguments, **options) as started:
        return started.finish()


def shimmed(*arguments, **options):
    return python("-m", "ddp_compat", *arguments, **options)


def succeeds(finished):
    assert finished.status == 0, finished.out + finished.err
    return finished
