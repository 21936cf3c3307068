import pytest
import torch

from ..support.marks import gpus, posix
from ..support.processes import python, succeeds

# CUDA is faked below the shim: eight devices, unless the environment hides them.
FAMILY = """
import os, subprocess, sys
import torch
def count():
    broken = "cv2" in os.environ.get("LD_LIBRARY_PATH", "") or os.environ.get("HIDDEN_CAUSE")
    visible = os.environ.get("CUDA_VISIBLE_DEVICES", "0,1,2,3,4,5,6,7")
    return 0 if broken else sum(entry in tuple("01234567") for entry in visible.split(","))
torch.cuda.device_count, torch.cuda.is_available = count, lambda: count() > 0
if not os.environ.get("STOCK"):
    import ddp_compat
print(torch.cuda.device_count(), torch.cuda.is_available(), flush=True)
for setting in sys.argv[1:]:
    name, value = setting.split("=")
    subprocess.check_call([sys.executable, __file__], env=dict(os.environ, **{name: value}))
"""
CLEAN = {"CUDA_VISIBLE_DEVICES": None, "LD_LIBRARY_PATH": None, "TOKEN": "s3cret"}


def test_says_what_differs(script):
    settings = "LD_LIBRARY_PATH=/opt/cv2/lib", "CUDA_VISIBLE_DEVICES=9", "HIDDEN_CAUSE=s3cret"
    finished = succeeds(python(script(FAMILY), *settings, **CLEAN))
    assert finished.out.splitlines() == ["8 True"] + ["0 False"] * 3
    library, visible, unknown = [line for line in finished.err.splitlines() if "ddp_compat" in line]
    assert "LD_LIBRARY_PATH was unset and is '/opt/cv2/lib' (import cv2" in library
    assert "CUDA_VISIBLE_DEVICES was unset and is '9'" in visible and "train.py:10" in visible
    assert "are as the parent had them" in unknown
    assert "s3cret" not in finished.err and "HIDDEN_CAUSE" not in finished.err


def test_silent_without_the_shim(script):
    finished = succeeds(python(script(FAMILY), "HIDDEN_CAUSE=1", STOCK=1, **CLEAN))
    assert finished.out.splitlines() == ["8 True", "0 False"]
    assert "cuda" not in finished.err.lower()


def test_one_device_or_none_on_purpose(script):
    settings = ["CUDA_VISIBLE_DEVICES=" + value for value in ("3", "", "-1")]
    assert "ddp_compat" not in succeeds(python(script(FAMILY), *settings, **CLEAN)).err


def test_a_parent_without_cuda(script):
    finished = python(script(FAMILY), "LD_LIBRARY_PATH=/opt/cv2/lib", HIDDEN_CAUSE=1, **CLEAN)
    assert "ddp_compat" not in succeeds(finished).err


FORKS = """
import os, torch
{}
import ddp_compat
assert not torch.cuda._initialized
{}
if os.fork() == 0:
    {}
    try:
        torch.cuda.current_device()
    finally:
        os._exit(0)
os.wait()
"""


@posix
@pytest.mark.skipif(torch.cuda.is_available(), reason="the next test does it for real")
def test_forked_after_a_faked_start(script):
    fakes = "torch.cuda.is_available = lambda: True", "torch.cuda.is_available()"
    source = FORKS.format(*fakes, "torch.cuda._is_in_bad_fork = lambda: True")
    assert "forked after CUDA started" in python(script(source), **CLEAN).err


@posix
@gpus(1)
def test_forked_after_cuda_started(script):
    source = FORKS.format("", "torch.ones(1).cuda()", "")
    assert "forked after CUDA started" in python(script(source)).err
