import warnings

import pytest

from ddp_compat.core import guards, source

OLD_STYLE = """
import sys
pattern = "\\d"
try:
    found = survives(sys._getframe(), ImportError)
except ImportError:
    pass
"""


@pytest.mark.parametrize("action", ["always", "error"])
def test_looking_for_a_guard_repeats_no_warning_of_the_compiler(action, tmp_path):
    path = tmp_path / "old.py"
    path.write_text(OLD_STYLE)
    with pytest.warns(Warning, match="invalid escape"):
        code = compile(OLD_STYLE, str(path), "exec")
    namespace = {"survives": guards.survives}
    with warnings.catch_warnings(record=True) as heard:
        warnings.simplefilter(action)
        exec(code, namespace)
    assert namespace["found"] and heard == []


@pytest.mark.parametrize("content", [None, "def half(", "x = 1\0"])
def test_a_file_that_is_gone_or_spoiled_has_no_statements(content, tmp_path):
    path = tmp_path / "edited.py"
    if content is not None:
        path.write_text(content)
    assert [node for node in source.nodes(str(path)) if hasattr(node, "lineno")] == []
