import configparser
import re

import pytest

from ddp_compat.core import versions

from ..support import experiments
from ..support.marks import TORCH, linux
from ..support.processes import ROOT

KEYS = {name: key for name, key in vars(versions).items() if isinstance(key, tuple)}
EXPERIMENTS = {
    "VIEW_AS_DTYPE": experiments.views_as_dtype,
    "ELASTIC_LAUNCHER": experiments.has_elastic_launcher,
    "NATIVE_AMP": experiments.autocasts_on_cpu,
    "WRAP_HONOURS_BROADCAST_BUFFERS": experiments.wrap_leaves_buffers_alone,
    "RENDEZVOUS_RELEASES_GIL": lambda: experiments.threads_run_in_rendezvous(
        expected=TORCH >= versions.RENDEZVOUS_RELEASES_GIL
    ),
    "FLOAT16_ON_CPU": experiments.has_float16_on_cpu,
}
STORE_KEYS = ["STORE_WATCHES_KEYS", "STORE_STOPS_WATCHING"]


@pytest.mark.parametrize("name", [name for name in KEYS if name not in STORE_KEYS])
def test_the_running_torch_does_what_the_key_says(name):
    assert EXPERIMENTS[name]() == versions.torch_at_least(KEYS[name])


@linux
def test_the_store_has_a_second_connection_between_its_two_keys():
    began, ended = [versions.torch_at_least(KEYS[name]) for name in STORE_KEYS]
    assert experiments.connections_per_client() == (2 if began and not ended else 1)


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
