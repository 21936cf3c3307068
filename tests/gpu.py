"""Run the tests that need a real GPU, and print a table to paste into a report."""

import collections
import os
import platform
import sys
import time

import pytest
import torch
import torch.distributed as dist

from .support import devices
from .support.jobs import run

OUTCOMES = ("passed", "failed", "skipped")
# Of the tests outside tests/device, these run one script under --cpu and on the real device.
COMPARISONS = "tests/rehearsal/"


class Tally:
    """A pytest plugin that counts outcomes for each row of the table."""

    def __init__(self):
        self.rows = collections.defaultdict(collections.Counter)

    def pytest_runtest_logreport(self, report):
        if report.when == "call" or not report.passed:
            self.rows[row_of(report.nodeid)][report.outcome] += 1

    def lines(self):
        rows = [("", *OUTCOMES)]
        rows += [(name, *(self.rows[name][key] for key in OUTCOMES)) for name in sorted(self.rows)]
        return ["{:<34}{:>8}{:>8}{:>8}".format(*row) for row in rows]

    def something_passed(self):
        return any(counts["passed"] for counts in self.rows.values())


def row_of(test):
    if test.startswith("tests/device/"):
        setup = test.partition("[")[2].rstrip("]").partition("-")[0]
        return f"device tests over {setup}"
    return "--cpu against the real device" if test.startswith(COMPARISONS) else "other CUDA tests"


def _sum_of_ones():
    total = torch.ones(1, device=devices.device())
    dist.all_reduce(total)
    return total.item()


def try_to_share_the_gpu():
    """Try each way to two NCCL ranks on stock torch, and have the tests use one that works."""
    for way in devices.WAYS_TO_SHARE:
        options = {"TEST_DEVICE": "nccl", devices.SHARING: way}
        works = run(_sum_of_ones, shim=False, seconds=30, fails=None, **options).codes == [0, 0]
        if works:
            os.environ.setdefault(devices.SHARING, way)
        yield f"Two NCCL ranks on one GPU, by {way}: {'works' if works else 'fails'}"


def main(arguments):
    started, count = time.monotonic(), torch.cuda.device_count()
    if not count:
        return f"No GPU: torch {torch.__version__} sees none here, so nothing was tested."
    lines = [
        f"{count} x {torch.cuda.get_device_name(0)}, CUDA {torch.version.cuda},"
        f" torch {torch.__version__}, Python {platform.python_version()}, {platform.system()}"
    ]
    lines += try_to_share_the_gpu() if count == 1 else []
    tally, workers = Tally(), min(6, max(1, os.cpu_count() // 2))
    status = pytest.main(["-m", "gpus", "-n", str(workers), *arguments], [tally])
    verdict = "passed" if status == 0 and tally.something_passed() else "FAILED"
    print("", *lines, *tally.lines(), f"{verdict} in {time.monotonic() - started:.0f} s", sep="\n")
    return int(verdict != "passed")


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
