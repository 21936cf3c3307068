import configparser
import re

import pytest

from ddp_compat.core import versions

from ..support.processes import ROOT

KEYS = {name: key for name, key in vars(versions).items() if isinstance(key, tuple)}


def matrix():
    config = configparser.ConfigParser(interpolation=None)
    config.read(str(ROOT / "tox.ini"))
    names = re.search(r"matrix = (.*)", config["tox"]["labels"]).group(1)
    return [(int(major), int(minor)) for major, minor in re.findall(r"torch(\d+)\.(\d+)", names)]


@pytest.mark.parametrize("name", KEYS)
def test_the_matrix_has_an_environment_on_each_side(name):
    assert min(matrix()) < KEYS[name] <= max(matrix())


def test_the_workflow_runs_the_whole_matrix():
    workflow = ROOT / ".github" / "workflows" / "matrix.yml"
    if not workflow.exists():
        pytest.skip("not in a checkout")
    assert all("-torch{}.{},".format(*release) in workflow.read_text() for release in matrix())


@pytest.mark.parametrize(
    "version", ["2.1.0a0+git1a2b3c", "2.1.0+cu118", "2.1.0.dev20230801", "2.1"]
)
def test_a_container_or_nightly_build_counts_as_its_release(version):
    assert (2, 1) <= versions.release_of(version) < (2, 2)
