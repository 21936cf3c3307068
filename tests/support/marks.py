import sys

import pytest
import torch

TORCH = tuple(int(part) for part in torch.__version__.split(".")[:2])


def torch_from(*release):
    return pytest.mark.skipif(release > TORCH, reason=f"needs torch {release[0]}.{release[1]}")


def case(*values, since):
    return pytest.param(*values, marks=torch_from(*since))


gpus = pytest.mark.gpus  # takes their number; conftest.py skips the test where there are fewer
posix = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals or fork")
linux = pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")
torchscript = pytest.mark.skipif(not hasattr(torch.jit, "script"), reason="needs TorchScript")
