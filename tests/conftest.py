import pytest

pytest.register_assert_rewrite("tests.support")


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
