"""The docs follow the table of patches, and their example of a patch runs."""

import re
import shutil
import textwrap

import pytest

from ddp_compat.patches import GROUPS, PATCHES

from .support.processes import ROOT, python, shimmed, succeeds

NAMES = [patch.name for patch in PATCHES]
PAGES = ["README.rst", *sorted(str(p.relative_to(ROOT)) for p in ROOT.glob("docs/**/*.rst"))]


def section_titles():
    pages = [page.read_text(encoding="utf-8") for page in ROOT.glob("docs/**/*.rst")]
    titles = re.findall(r"^(\S.*)\n([-=~^\"])\2{2,}$", "\n".join(pages), re.M)
    return {title.strip("`") for title, _ in titles}


@pytest.mark.parametrize("page", PAGES)
def test_each_page_parses_and_its_links_lead_somewhere(page):
    core, page = pytest.importorskip("docutils.core"), ROOT / page
    text = page.read_text(encoding="utf-8")
    core.publish_doctree(text, settings_overrides={"halt_level": 2, "syntax_highlight": "none"})
    targets = re.findall(r"<([\w./-]+)(?:#[\w-]+)?>`_", text)
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_each_patch_has_a_section():
    assert [name for name in NAMES if name not in section_titles()] == []


def test_help_lists_each_patch_and_group():
    listed = re.findall(r"^  ([a-z][a-z-]+)", succeeds(shimmed("--help")).out, re.M)
    assert listed == NAMES + list(GROUPS)


def test_groups_hold_patches_and_have_names_of_their_own():
    assert len({*NAMES, *GROUPS, "all"}) == len(NAMES) + len(GROUPS) + 1
    assert {member for members in GROUPS.values() for member in members} <= set(NAMES)


@pytest.fixture
def with_the_example(tmp_path):
    """Add the example's file and row to a copy of the package, and return its script."""
    page = (ROOT / "docs" / "architecture.rst").read_text(encoding="utf-8")
    section = page[page.index("Adding a patch\n---") :]
    blocks = re.findall(r"::\n\n((?:(?:    .*)?\n)+)", section)
    file, row, script = [textwrap.dedent(block) for block in blocks[:3]]
    shutil.copytree(str(ROOT / "ddp_compat"), str(tmp_path / "ddp_compat"))
    (tmp_path / re.search(r"``(ddp_compat/\S+\.py)``", section).group(1)).write_text(file)
    table = tmp_path / "ddp_compat" / "patches.py"
    source = table.read_text(encoding="utf-8").replace("PATCHES = (\n", "PATCHES = (\n" + row)
    table.write_text(source, encoding="utf-8")
    (tmp_path / "train.py").write_text(script)
    return str(tmp_path / "train.py")


def test_the_example_of_a_patch(with_the_example, tmp_path):
    assert "expects an int" in python(with_the_example).err
    repaired = succeeds(shimmed(with_the_example, cwd=tmp_path))
    assert repaired.out == "1\n"
    assert re.search(r"\[ddp_compat text-threads\].*train.py:2", repaired.err)
    strict = shimmed("--strict", with_the_example, cwd=tmp_path)
    assert strict.status == 1 and "RuntimeError: [ddp_compat text-threads]" in strict.err
    assert "text-threads" in shimmed("--help", cwd=tmp_path).out
