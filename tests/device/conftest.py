"""Every test in this folder runs on the fake GPU and, where there are real ones, on those."""

import os
import pathlib
import shutil

import pytest

from ..support import devices
from ..support.jobs import alone
from ..support.marks import gpus, linux, torch_from

SOURCE = pathlib.Path(devices.__file__).with_name("fake_gpu.cpp")


def _build(folder):
    from torch.utils import cpp_extension

    options = dict(build_directory=folder, is_python_module=False, extra_cflags=["-O0"])
    return cpp_extension.load("fake_gpu", [str(SOURCE)], **options)


@pytest.fixture(scope="session")
def fake_gpu(tmp_path_factory):
    """The path of the compiled half of the device, which all workers share."""
    for program in (os.environ.get("CXX", "c++"), "ninja"):
        if shutil.which(program) is None:
            pytest.skip(f"the fake GPU must be compiled, and there is no {program}")
    base = tmp_path_factory.getbasetemp()
    folder = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "fake_gpu"
    folder.mkdir(exist_ok=True)
    return alone(_build, str(folder), shim=False, seconds=400)


@pytest.fixture(
    autouse=True,
    params=[
        pytest.param("fake", marks=[linux, torch_from(2, 13)]),
        pytest.param("gloo", marks=[gpus(1), torch_from(2, 4)]),
        pytest.param("nccl", marks=[gpus(1), torch_from(2, 4)]),
    ],
)
def setup(request, monkeypatch):
    """The row of ``devices.SETUPS`` on which this test's jobs run."""
    alone_on_its_gpu = request.node.get_closest_marker("one_rank")
    if request.param == "nccl" and not (alone_on_its_gpu or devices.has_two_nccl_ranks()):
        pytest.skip("needs 2 GPUs, or an NCCL that lets two ranks share one")
    if request.param == "fake":
        monkeypatch.setenv("TEST_FAKE_GPU", request.getfixturevalue("fake_gpu"))
    monkeypatch.setenv("TEST_DEVICE", request.param)
    return request.param
