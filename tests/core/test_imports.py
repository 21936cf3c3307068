import zipfile

import pytest

from ..support.processes import python, succeeds

WATCH = """
import importlib.util, sys
from ddp_compat.core.imports import after_import
after_import("subject", lambda module: print("ours", module.VALUE))
"""


def output(source, path):
    return succeeds(python("-c", WATCH + source, PYTHONPATH=path)).out.splitlines()


@pytest.fixture
def folder(script, tmp_path):
    script("VALUE = 1", "subject/__init__.py")
    script("VALUE = 2", "subject/part.py")
    return tmp_path


def test_a_whole_package_needs_no_wrapt_and_keeps_its_loader(folder):
    source = "import subject; print('wrapt' in sys.modules, sorted(vars(subject.__loader__)))"
    assert output(source, folder) == ["ours 1", "False ['name', 'path']"]


def test_asking_whether_it_is_installed_is_no_import(folder):
    source = "importlib.util.find_spec('subject'); print('asked'); import subject"
    assert output(source, folder) == ["asked", "ours 1"]


def test_a_module_inside_a_package(folder):
    source = "after_import('subject.part', lambda part: print(part.VALUE)); import subject.part"
    assert output(source, folder) == ["ours 1", "2"]


@pytest.mark.parametrize("ours_first", [False, True])
def test_another_librarys_hook_runs_too(folder, ours_first):
    source = "import wrapt; wrapt.register_post_import_hook(lambda _: print('theirs'), 'subject');"
    source += "sys.meta_path.insert(1, sys.meta_path.pop(0));" * ours_first + "import subject"
    assert sorted(output(source, folder)) == ["ours 1", "theirs"]


def test_beside_a_finder_that_asks_all_the_others(folder):
    source = """
class Finder:
    def find_spec(self, name, path, target):
        others = [f for f in sys.meta_path if f is not self and name == "subject"]
        return next(filter(None, (f.find_spec(name, path, target) for f in others)), None)

sys.meta_path.insert(1, Finder())
import subject
"""
    assert output(source, folder) == ["ours 1"]


def test_a_loader_that_serves_many_modules(tmp_path):
    with zipfile.ZipFile(str(tmp_path / "bundle.zip"), "w") as bundle:
        bundle.writestr("subject.py", "VALUE = 3")
    assert output("import subject", tmp_path / "bundle.zip") == ["ours 3"]


def test_a_package_that_is_absent_costs_no_wrapt_and_may_come_later(folder):
    source = f"""
print(importlib.util.find_spec("subject"), "wrapt" in sys.modules)
sys.path.append({str(folder)!r})
import subject
"""
    assert output(source, None) == ["None False", "ours 1"]


def test_no_callback_sees_a_package_half_imported(script, tmp_path):
    script("import other\nVALUE = 1", "subject.py")
    script("", "other.py")
    source = "after_import('other', lambda _: after_import('subject', lambda m: print(m.VALUE)))"
    assert output(source + "\nimport subject", tmp_path) == ["ours 1", "1"]


def test_a_broken_wrapt_does_not_stop_the_import(folder, script):
    script("raise OSError('damaged')", "wrapt.py")
    source = WATCH + "import subject; after_import('subject.part', print); import subject.part"
    finished = succeeds(python("-c", source, PYTHONPATH=folder))
    assert finished.out == "ours 1\n" and "subject.part stays unpatched" in finished.err


def test_a_served_module_comes_first_and_gets_its_callbacks(folder, script):
    ours = script("VALUE = 4", "ours.py")
    source = f"""
from ddp_compat.core.imports import serve
undo = serve("subject", lambda name: importlib.util.spec_from_file_location(name, {ours!r}))
import subject
undo(), sys.modules.pop("subject")
import subject
print(subject.VALUE)
"""
    assert output(source, folder) == ["ours 4", "1"]
