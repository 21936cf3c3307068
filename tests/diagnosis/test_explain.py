"""Which endings ``explain`` hears of. The error is always the lack of apex's ``amp``."""

import multiprocessing
import re
import sys

import pytest

from ..support.marks import torch_from
from ..support.processes import ROOT, free_port, python, shimmed

TAG = "[ddp_compat apex-standin]"
CHILD = """
import multiprocessing, sys
class Rank(multiprocessing.get_context(sys.argv[1]).Process):
    def run(self):
        amp.initialize()
if __name__ == "__main__":
    child = Rank()
    child.start()
    child.join()
    print(child.exitcode)
"""
SPAWN = """
def work(index):
    amp.initialize()
if __name__ == "__main__":
    import torch.multiprocessing
    torch.multiprocessing.spawn(work)
"""


def without_messages(text):
    return re.sub(r"\[ddp_compat .*\n", "", text)


@pytest.mark.parametrize("flags", [[], ["-E"]])
@pytest.mark.parametrize(
    "source, line",
    [
        ("amp.initialize()", 1),
        ("try:\n  amp.initialize()\nfinally:\n  print()", 2),
        ("def batches():\n  yield amp\nlist(batches())", 2),
    ],
)
def test_follows_the_traceback_and_changes_nothing(script, flags, source, line):
    path = script(source)
    stock, ours = python(*flags, path), python(*flags, "-m", "ddp_compat", path, cwd=ROOT)
    assert (ours.status, without_messages(ours.err)) == (stock.status, stock.err)
    assert ours.err.splitlines()[-1].startswith(f"{TAG} At {path}:{line}:")


@pytest.mark.parametrize("method", multiprocessing.get_all_start_methods())
def test_reaches_a_child_of_multiprocessing(script, method):
    path = script(CHILD)
    stock, ours = python(path, method), shimmed(path, method)
    assert ours.out == stock.out == "1\n"
    assert ours.err.count(TAG) == 1 and f"{path}:4:" in ours.err.splitlines()[-1]
    if sys.version_info >= (3, 11):
        assert without_messages(ours.err) == stock.err


def test_a_rank_of_torchs_spawn_explains_and_its_parent_does_not(script):
    path = script(SPAWN)
    ours = shimmed(path)
    assert ours.status == 1 and ours.err.count(TAG) == 1 and f"{TAG} At {path}:2:" in ours.err
    assert ours.err.strip().endswith("NameError: name 'amp' is not defined")


@torch_from(1, 10)
def test_reaches_a_rank_of_torchrun(script):
    path = script("amp.initialize()")
    flags = ["--master_addr=127.0.0.1", f"--master_port={free_port()}"]
    ours = python("-m", "torch.distributed.run", *flags, "-m", "ddp_compat", path)
    assert ours.status == 1 and ours.err.count(TAG) == 1 and f"On rank 0, {path}:1:" in ours.err


@pytest.mark.parametrize(
    "source",
    [
        "import sys\ntry: amp\nexcept NameError as error: sys.last_value = error",
        "import code; code.InteractiveInterpreter().runsource('amp')",
        "import multiprocessing, sys\n"
        "def work():\n  try: amp\n  except NameError: sys.exit(1)\n"
        "if __name__ == '__main__': multiprocessing.Process(target=work).start()",
    ],
)
def test_silent_if_the_error_was_caught(script, source):
    ours = shimmed(script(source))
    assert ours.status == 0 and "[ddp_compat" not in ours.err


def test_silent_after_an_interactive_session():
    ours = python("-i", "-c", "import ddp_compat", stdin=b"amp\n")
    assert "NameError" in ours.err and "[ddp_compat" not in ours.err


def test_silent_after_a_test_runner(script, tmp_path):
    script("def test(): amp", "test_it.py")
    ours = shimmed("-m", "pytest", cwd=tmp_path, PYTEST_DISABLE_PLUGIN_AUTOLOAD=1)
    assert "1 failed" in ours.out and "[ddp_compat" not in ours.out + ours.err
