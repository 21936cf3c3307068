"""The runner is held to plain ``python``: whatever a script can see must be the same."""

import os
import signal
import sys
import venv

import pytest

from ..support.marks import posix
from ..support.processes import ROOT, Python, python, shimmed, succeeds

LOOKS_AROUND = """
import atexit, pickle, sys
import sibling
class Thing: pass
atexit.register(lambda: print(pickle.loads(pickle.dumps(Thing())).__class__))
print(sys.argv, sys.path[0], __name__, __file__, __spec__ and __spec__.name, sorted(globals()))
print(sys.flags, sys.warnoptions, sys._xoptions, sys.stdin.read(), "sitecustomize" in sys.modules)
print(sys.stdout.write_through if sys.version_info >= (3, 7) else "", sys.path[1:])
"""
IS_PATCHED = "import sys; print('ddp_compat' in sys.modules)"


def assert_same(flags, command, **options):
    stock = python(*flags, *command, **options)
    ours = python(*flags, "-m", "ddp_compat", *command, **options)
    assert (ours.status, ours.out, ours.err) == (stock.status, stock.out, stock.err)
    return ours


@pytest.mark.parametrize(
    "flags", [[], ["-u"], ["-OO", "-B"], ["-W", "error", "-Xfaulthandler", "-bs"]]
)
@pytest.mark.parametrize(
    "target", [["my app/train.py"], ["my app"], ["-m", "pkg.train"], ["-mpkg"]]
)
def test_script_cannot_tell(script, tmp_path, flags, target):
    for name in ("my app/train.py", "my app/__main__.py", "pkg/train.py", "pkg/__main__.py"):
        script(LOOKS_AROUND, name)
    for name in ("my app/sibling.py", "sibling.py", "pkg/__init__.py"):
        script("", name)
    arguments = ["--strict", "--", "-m", "a b", "$HOME;*", ""]
    succeeds(
        assert_same(flags, target + arguments, cwd=tmp_path, stdin=b"in", PYTHONUNBUFFERED=None)
    )


def test_flags_joined_to_the_m(script):
    assert python("-Om", "ddp_compat", script("print(__debug__)")).out == "False\n"


@pytest.mark.skipif(sys.version_info >= (3, 10), reason="has sys.orig_argv")
def test_flags_on_a_python_that_does_not_export_its_command_line(script):
    as_on_windows = "import ctypes, runpy; ctypes.pythonapi = None; runpy.run_module"
    as_on_windows += "('ddp_compat', run_name='__main__')"
    path = script("import sys; print(sys.flags, sys.warnoptions, type(sys.stdout.buffer))")
    for flags in ([], ["-OuB", "-Wignore"]):
        ours = succeeds(python(*flags, "-c", as_on_windows, path, PYTHONUNBUFFERED=None))
        assert ours.out == python(*flags, path, PYTHONUNBUFFERED=None).out


@pytest.mark.parametrize("flags", [[], ["-E"]])
@pytest.mark.parametrize(
    "source", ["raise SystemExit(7)", "raise SystemExit('why')", "def f():\n 1 / 0\nf()", "def ("]
)
def test_endings(script, flags, source):
    assert assert_same(flags, [script(source)], cwd=ROOT).status != 0


def test_code_and_standard_input():
    assert shimmed("-c", IS_PATCHED).out == shimmed("-", stdin=IS_PATCHED.encode()).out == "True\n"


@posix
@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_signals(script, number):
    path, endings = script("import time\nprint('ready', flush=True); time.sleep(60)"), []
    for prefix in ([], ["-m", "ddp_compat"]):
        with Python(*prefix, path) as started:
            started.wait_for("ready")
            started.process.send_signal(number)
            endings.append((started.finish().status, started.err))
    assert endings[0] == endings[1]


def test_an_existing_sitecustomize_runs(script, tmp_path):
    script("print('theirs')", "site/sitecustomize.py")
    path = script("import sitecustomize; print(sitecustomize.__file__); " + IS_PATCHED)
    lines = shimmed(path, PYTHONPATH=tmp_path / "site").out.splitlines()
    assert lines[-3:] == ["theirs", str(tmp_path / "site" / "sitecustomize.py"), "True"]


CHILDREN = """
import multiprocessing, os, subprocess, sys
def report():
    print("ddp_compat" in sys.modules, os.environ.get("DDP_COMPAT_STRICT"), flush=True)
if __name__ == "__main__":
    report()
    for method in multiprocessing.get_all_start_methods():
        child = multiprocessing.get_context(method).Process(target=report)
        child.start()
        child.join()
    if len(sys.argv) > 1:
        subprocess.call([sys.executable, __file__], cwd=sys.argv[1])
"""


def test_children_are_patched(script, tmp_path):
    lines = succeeds(shimmed("--strict", script(CHILDREN), tmp_path)).out.splitlines()
    assert set(lines) == {"True 1"} and len(lines) >= 4


@pytest.mark.parametrize("flag", ["-E", "-I", "-S"])
def test_flags_that_skip_the_start_up_file(script, flag):
    if python(flag, "-c", "import ddp_compat", cwd=ROOT).status != 0:
        pytest.skip("ddp_compat is not installed")
    script("", "sibling.py")
    assert_same([flag], [script(LOOKS_AROUND)], cwd=ROOT)
    finished = python(flag, "-m", "ddp_compat", script(CHILDREN), cwd=ROOT)
    assert set(finished.out.splitlines()) == {"True None"}


def test_another_installation_is_unaffected(script, tmp_path):
    venv.create(str(tmp_path / "other"), symlinks=os.name != "nt")
    other = tmp_path / "other" / ("Scripts" if os.name == "nt" else "bin") / "python"
    path = script("import subprocess, sys; subprocess.call([sys.argv[1], '-c', sys.argv[2]])")
    finished = shimmed(path, other, IS_PATCHED)
    assert (finished.out, finished.err) == ("False\n", "")


def test_a_child_without_torch_loads_little():
    heavy = "{'torch', 'wrapt', 'packaging', 'logging', 'typing', 'inspect'}"
    loaded = "import argparse, sys; argparse.ArgumentParser().parse_args()"
    loaded += f"; print(sorted({heavy} & set(sys.modules)))"
    assert shimmed("-c", loaded).out == python("-c", loaded).out
