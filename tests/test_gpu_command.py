"""``tox -e gpu`` must never pass by skipping."""

import pytest

from .support.processes import ROOT, python

WITH_A_PRETENDED_GPU = """
import sys, torch
from tests import gpu
torch.cuda.device_count, torch.cuda.get_device_name = lambda: 2, lambda index: "Pretended"
sys.exit(gpu.main(["-n", "0", "-m", "", sys.argv[1]]))
"""


def test_without_a_gpu_it_says_so_and_fails():
    finished = python("-m", "tests.gpu", cwd=ROOT, CUDA_VISIBLE_DEVICES="")
    assert finished.status == 1 and "No GPU" in finished.err


@pytest.mark.parametrize(
    "body, row, status", [("pass", "1 0 0", 0), ("1 / 0", "0 1 0", 1), ("skip()", "0 0 1", 1)]
)
def test_the_table_and_the_verdict(script, tmp_path, body, row, status):
    path = script(f"from pytest import skip\ndef test_it(): {body}", "test_it.py")
    finished = python("-c", WITH_A_PRETENDED_GPU, path, cwd=tmp_path)
    assert finished.status == status
    assert f"other CUDA tests {row}" in " ".join(finished.out.split())
