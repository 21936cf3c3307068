import json
import os
import signal

import pytest

from ..support.marks import posix
from ..support.processes import Python, shimmed, succeeds

SAY = """
import multiprocessing, os, sys, time
from ddp_compat.core.findings import Finding, deliver
def say(rank):
    deliver(Finding.here("drift", "some-kind", "Caf\\xe9.", "Mend it.", "warned", ranks=[rank]))
"""


def findings(path):
    report = json.loads(path.read_text(encoding="utf-8"))
    assert report["version"] == 1 and not os.path.exists(f"{path}.lock")
    return report["findings"]


def test_a_quiet_job_replaces_an_old_report(tmp_path):
    (tmp_path / "my report.json").write_text("old")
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


def test_the_lock_of_a_dead_process_is_taken_over(tmp_path):
    (tmp_path / "r.json.lock").touch()
    succeeds(shimmed("--report", tmp_path / "r.json", "-c", "pass"))
    assert findings(tmp_path / "r.json") == []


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
