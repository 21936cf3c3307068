import pytest

from ..support.jobs import alone, run
from ..support.processes import python, shimmed, succeeds

# torch decides by attributes of its extension module, so without them it is such a build.
WITHOUT_DISTRIBUTED = """
import importlib.machinery

class Loader(importlib.machinery.ExtensionFileLoader):
    load = importlib.machinery.ExtensionFileLoader.exec_module

def exec_module(self, module):
    Loader.load(self, module)
    if module.__name__ == "torch._C":
        for name in list(vars(module)):
            if name.endswith("_init") and any(p in name for p in ("c10d", "rpc", "dist", "agent")):
                delattr(module, name)

importlib.machinery.ExtensionFileLoader.exec_module = exec_module
"""
USES_IT = """
import atexit, os, sys
# torch 1.7 can hang if it exits just after its first backward pass.
atexit.register(lambda: (sys.stdout.flush(), sys.stderr.flush(), os._exit(1)))
import torch
import torch.distributed as dist
print(dist.is_available(), dist.is_initialized())

def average(tensor, op=dist.ReduceOp.SUM, group=dist.group.WORLD) -> dist.ProcessGroup:
    dist.all_reduce(tensor, op, group)

try:
    dist.get_rank()
except AttributeError:
    print("still caught")
model = torch.nn.Linear(2, 2)
model(torch.ones(2)).sum().backward()
torch.optim.SGD(model.parameters(), lr=1).step()
average(torch.ones(1))
"""


def test_a_build_without_distributed(script):
    path = script(WITHOUT_DISTRIBUTED + USES_IT)
    assert "has no attribute 'is_initialized'" in python(path).err
    finished = shimmed(path)
    assert finished.out.split("\n")[:2] == ["False False", "still caught"]
    last = finished.err.strip().splitlines()[-1]
    assert "train.py:" in last and "all_reduce, but this build of torch (" in last


def test_disable_takes_the_names_away(script):
    check = (
        "import ddp_compat, torch; ddp_compat.disable(); print(hasattr(torch.distributed, 'group'))"
    )
    assert succeeds(python(script(WITHOUT_DISTRIBUTED + check))).out == "False\n"


def state():
    import ddp_compat

    return ddp_compat.status()["dist-guard"].state


def test_not_needed_on_an_ordinary_build():
    assert alone(state) == "not needed"


def ask_old_apex(folder):
    import sys

    sys.path.insert(0, folder)
    from apex.amp._amp_state import is_distributed

    return is_distributed()


@pytest.mark.parametrize("world_size, store, truth", [(None, "tcp", True), ("2", None, False)])
def test_old_apex_asks_at_call_time(script, tmp_path, world_size, store, truth):
    script("", "apex/__init__.py")
    script("", "apex/amp/__init__.py")
    source = """
        import os
        distributed = os.environ.get("WORLD_SIZE", "1") != "1"
        def is_distributed():
            return bool(distributed)
    """
    script(source, "apex/amp/_amp_state.py")
    for shim in (False, True):
        outcome = run(ask_old_apex, str(tmp_path), shim=shim, store=store, WORLD_SIZE=world_size)
        assert outcome.results == [truth == shim] * 2
