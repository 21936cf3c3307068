import json
import os
import signal

import pytest

from ..support.marks import linux, posix
from ..support.processes import Python, python, shimmed, succeeds

SAY = """
import multiprocessing, os, sys, time
from ddp_compat.core.findings import Finding, deliver
def say(rank):
    deliver(Finding.here("drift", "some-kind", "Caf\\xe9.", "Mend it.", "warned", ranks=[rank]))
"""


def findings(path):
    report = json.loads(path.read_text(encoding="utf-8"))
    assert report["version"] == 1 and list(path.parent.glob(path.name + "*")) == [path]
    return report["findings"]


@pytest.mark.parametrize("old", ["", '{"version": 1, "findings": [{"patch": "a", "ranks": []}]}'])
def test_a_quiet_job_replaces_an_old_report_or_an_empty_file(tmp_path, old):
    (tmp_path / "my report.json").write_text(old)
    job = succeeds(shimmed("--report", "my report.json", "-c", "print(1)", cwd=tmp_path))
    assert (job.out, job.err) == ("1\n", "") and findings(tmp_path / "my report.json") == []


def test_children_that_write_at_once_are_merged(script, tmp_path):
    path = script(
        SAY + "if __name__ == '__main__':\n"
        "    os.chdir('..')\n"
        "    for rank in range(12): multiprocessing.Process(target=say, args=[rank]).start()"
    )
    succeeds(shimmed("--report=r.json", path, cwd=tmp_path))
    assert findings(tmp_path / "r.json") == [
        {
            "patch": "drift",
            "kind": "some-kind",
            "ranks": list(range(12)),
            "file": path,
            "line": 4,
            "cause": "Caf\xe9.",
            "fix": "Mend it.",
            "outcome": "warned",
            "repair": "",
        }
    ]


@pytest.mark.parametrize(
    "flags, source, status, outcomes",
    [
        ([], "say(0); amp", 1, ["warned", "explained"]),
        ([], "say(0); os._exit(7)", 7, ["warned"]),
        (["--strict"], "say(0)", 1, ["raised"]),
    ],
)
def test_a_job_that_fails(script, tmp_path, flags, source, status, outcomes):
    assert shimmed(*flags, "--report", tmp_path / "r.json", script(SAY + source)).status == status
    assert [finding["outcome"] for finding in findings(tmp_path / "r.json")] == outcomes


@posix
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, 9])
def test_a_job_that_is_interrupted(script, tmp_path, number):
    # Python acts on a signal that comes just before a sleep only when the sleep is over.
    path = script(SAY + "say(0)\nfor _ in range(2000): time.sleep(0.1)")
    with Python("-m", "ddp_compat", "--report", tmp_path / "r.json", path) as job:
        job.wait_for("Mend it")
        job.process.send_signal(number)
        assert job.finish().status != 0
    assert len(findings(tmp_path / "r.json")) == 1


@posix
def test_what_a_killed_writer_left_is_taken_over(tmp_path):
    for name in ("r.json.ddp_compat-lock", "r.json.ddp_compat-draft"):
        (tmp_path / name).write_text("1")
    succeeds(shimmed("--report", tmp_path / "r.json", "-c", "pass"))
    assert findings(tmp_path / "r.json") == []


@pytest.mark.parametrize(
    "content",
    [
        b"PK\x03\x04\xff",
        b"[]",
        b'{"version": 1}',
        b'{"version": 1, "findings": {}}',
        b'{"version": 1, "findings": ["mine"]}',
        b'{"version": 1, "findings": [], "accuracy": 0.9}',
    ],
)
def test_a_file_that_is_no_report_is_refused_and_kept(tmp_path, content):
    (tmp_path / "mine").write_bytes(content)
    job = shimmed("--report", "mine", "-c", "print('started')", cwd=tmp_path)
    assert (job.status, job.out) == (2, "") and "something other than a report" in job.err
    assert {file.name: file.read_bytes() for file in tmp_path.iterdir()} == {"mine": content}


def test_a_neighbour_named_like_a_lock_is_kept(tmp_path):
    (tmp_path / "poetry.lock").write_text("pins")
    succeeds(shimmed("--report", "poetry", "-c", SAY + "say(0)", cwd=tmp_path))
    assert (tmp_path / "poetry.lock").read_text() == "pins"


@posix
def test_a_link_is_followed(tmp_path):
    (tmp_path / "link").symlink_to("target")
    succeeds(shimmed("--report", "link", "-c", "pass", cwd=tmp_path))
    assert findings(tmp_path / "target") == [] and (tmp_path / "link").is_symlink()
    (tmp_path / "target").write_text("weights")
    assert shimmed("--report", "link", "-c", "pass", cwd=tmp_path).status == 2


@posix
@pytest.mark.parametrize("name", ["/dev/stdout", "/dev/stderr"])
def test_the_file_of_the_jobs_output_is_refused(name):
    job = shimmed("--report", name, "-c", "pass")
    assert job.status == 2 and "can't write the report" in job.err


def test_what_the_script_writes_over_the_report_is_kept(script, tmp_path):
    path = script(SAY + "with open('r.json', 'w') as file: file.write('results')\nsay(0)")
    assert "is missing from" in succeeds(shimmed("--report", "r.json", path, cwd=tmp_path)).err
    assert (tmp_path / "r.json").read_text() == "results"


def test_a_report_that_is_lost_does_not_end_the_job(script, tmp_path):
    (tmp_path / "out").mkdir()
    path = script(SAY + "import shutil; shutil.rmtree('out'); say(0)")
    job = succeeds(shimmed("--report", "out/r.json", path, cwd=tmp_path))
    assert "A finding is missing from" in job.err and "Mend it" in job.err


@pytest.mark.parametrize("name", ["missing/r.json", ".", "new/", "", "train.py", "train.py/r.json"])
def test_an_unwritable_path_is_refused_before_the_job(script, tmp_path, name):
    path = script("print('started')")
    job = shimmed("--report", name, path, cwd=tmp_path)
    assert (job.status, job.out) == (2, "") and len(job.err.splitlines()) == 1
    assert "can't write the report" in job.err and os.listdir(str(tmp_path)) == ["train.py"]


WITH_BROKEN_OUTPUT = """
import os, sys
if sys.argv[1] == "pipe":
    reader, broken = os.pipe()
    os.close(reader)
else:
    broken = os.open("/dev/full", os.O_WRONLY)
os.dup2(broken, 1), os.dup2(broken, 2)
os.execv(sys.executable, [sys.executable, "-m", "ddp_compat", *sys.argv[2:]])
"""
TO_STDOUT = "import logging; logging.basicConfig(stream=sys.stdout); "


@linux
@pytest.mark.parametrize(
    "kind, launch, source, status",
    [
        ("disk", [], "say(0)", 0),
        ("pipe", [], "say(0)", 0),
        ("disk", [], TO_STDOUT + "say(0); sys.exit(7)", 7),
        ("disk", [], "print('the script has lost this'); say(0)", 120),
        ("disk", ["--nproc-per-node=1"], TO_STDOUT + "say(0)", 0),
        ("pipe", ["--bogus"], "", 2),
    ],
)
def test_output_that_cannot_be_written_leaves_the_status_alone(kind, launch, source, status):
    job = python("-c", WITH_BROKEN_OUTPUT, kind, *launch, "-c", SAY + source, PYTHONUNBUFFERED=None)
    assert job.status == status
