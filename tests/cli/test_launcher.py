import os
import re
import signal

import pytest

from ..support.marks import posix
from ..support.processes import ROOT, Python, free_port, shimmed, succeeds, wait_until

EXAMPLE = ROOT / "examples" / "cast_after_wrap.py"
REPORTS = """
import argparse, os, sys
parser = argparse.ArgumentParser()
parser.add_argument("--local_rank", required=True)
arguments, rest = parser.parse_known_args()
names = "RANK", "WORLD_SIZE", "MASTER_PORT"
facts = [arguments.local_rank, "ddp_compat" in sys.modules, rest, *map(os.environ.get, names)]
sys.stdout.write(repr(facts) + "\\n")
"""
SLEEPS = """
import os, sys, time
sys.stdout.write("pid %d\\n" % os.getpid())
if os.environ["RANK"] in sys.argv:
    time.sleep(1)
    sys.exit(3)
time.sleep(200)
"""


def test_the_example_is_wrong_without_the_patches_and_right_with_them():
    assert "WRONG" in shimmed("--disable", "all", "--nproc-per-node", 2, EXAMPLE).out
    assert "OK: the replicas are equal" in shimmed("--nproc_per_node=2", EXAMPLE).out


def test_one_rank_of_a_module_keeps_its_arguments(script, tmp_path):
    script(REPORTS, "job.py")
    rest = ["--n", "-m", "a b", "--r"]
    finished = succeeds(shimmed("--nproc-per-node", 1, "-m", "job", *rest, cwd=tmp_path))
    assert f"['0', True, {rest}, '0', '1'," in finished.out


def test_two_nodes(script):
    port = free_port()
    options = [
        "--nproc-per-node=1",
        "--nnodes=2",
        "--master_addr=127.0.0.1",
        f"--master-port={port}",
    ]
    command = ["-m", "ddp_compat", *options, "--node-rank"]
    path = script(REPORTS)
    with Python(*command, 0, path) as first, Python(*command, 1, path) as second:
        assert f"['0', True, [], '0', '2', '{port}']" in succeeds(first.finish()).out
        assert f"['0', True, [], '1', '2', '{port}']" in succeeds(second.finish()).out


def is_alive(pid):
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return False
    return True


@posix
@pytest.mark.parametrize("ending", ["failure", signal.SIGINT, signal.SIGTERM])
def test_no_process_is_left(script, ending):
    failing = ["1"] if ending == "failure" else []
    with Python("-m", "ddp_compat", "--nproc-per-node", 2, script(SLEEPS), *failing) as job:
        job.wait_for(r"pid \d+\n.*pid \d+\n")
        pids = [int(pid) for pid in re.findall(r"pid (\d+)", job.out)]
        if not failing:
            job.process.send_signal(ending)
        assert job.finish().status != 0
        assert wait_until(lambda: not any(map(is_alive, pids)), 10)
