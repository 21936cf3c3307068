import pytest

from ..support.processes import shimmed, succeeds


def test_healthy():
    out = succeeds(shimmed("--doctor", TOKEN="s3cret")).out
    for words in (
        "python",
        "torch",
        "apex",
        "gloo yes, nccl",
        "in a child",
        "127.0.0.1: ok",
        "Healthy",
    ):
        assert words in out
    assert "s3cret" not in out and len(out.splitlines()) < 24


def test_each_problem_has_a_fix():
    variables = dict(RANK=2, WORLD_SIZE=2, MASTER_PORT="x", PMI_RANK=0, PMI_SIZE="")
    finished = shimmed("--doctor", CUDA_VISIBLE_DEVICES="[0,1]", **variables)
    assert finished.status == 1 and "127.0.0.1: ok" in finished.out
    assert finished.out.count("PROBLEM") == finished.out.count("  fix") == 4
    assert "PMI_SIZE is ''" in finished.out
    assert "CUDA_VISIBLE_DEVICES=0,1" in finished.out


@pytest.mark.parametrize(
    "source", ["raise OSError('libcudart is missing')", "import os; os.abort()"]
)
def test_torch_that_fails_to_import(script, tmp_path, source):
    script(source, "torch.py")
    finished = shimmed("--doctor", PYTHONPATH=tmp_path)
    assert finished.status == 1 and "torch fails to import" in finished.out
    assert ("libcudart" in finished.out) == ("libcudart" in source)
