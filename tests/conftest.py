import pytest
import torch

pytest.register_assert_rewrite("tests.support")


def pytest_collection_modifyitems(items):
    for item in items:
        for count in (mark.args[0] for mark in item.iter_markers("gpus")):
            if torch.cuda.device_count() < count:
                item.add_marker(pytest.mark.skip(reason=f"needs {count} GPUs"))


@pytest.fixture
def script(tmp_path):
    """Write a file under the test's folder, and return its path."""
    import textwrap

    def write(source, name="train.py"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(source).lstrip("\n"), encoding="utf-8")
        return str(path)

    return write
