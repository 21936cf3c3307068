import warnings

import pytest

from ddp_compat.core import source

OLD_STYLE = 'pattern = "\\d"'


@pytest.mark.parametrize("action", ["always", "error"])
def test_reading_a_file_repeats_no_warning_of_the_compiler(action, tmp_path):
    path = tmp_path / "old.py"
    path.write_text(OLD_STYLE)
    with pytest.warns(Warning, match="invalid escape"):
        compile(OLD_STYLE, str(path), "exec")
    with warnings.catch_warnings(record=True) as heard:
        warnings.simplefilter(action)
        found = source.nodes(str(path))
    assert found and heard == []


@pytest.mark.parametrize("content", [None, "def half(", "x = 1\0"])
def test_a_file_that_is_gone_or_spoiled_has_no_statements(content, tmp_path):
    path = tmp_path / "edited.py"
    if content is not None:
        path.write_text(content)
    assert [node for node in source.nodes(str(path)) if hasattr(node, "lineno")] == []


BLOCKS = """if outside:
    def train():
        for batch in loader:
            if first:
                pass
            elif second:
                print('''
if this were code
''', here)
            while later:
                pass
"""


def test_the_blocks_around_a_line_end_at_its_function(script):
    assert [block.lineno for block in source.blocks_around(script(BLOCKS), 9)] == [6, 4, 3]
