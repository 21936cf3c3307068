import logging
import pickle
import sys

import pytest

from ddp_compat.core import findings, messages, settings
from ddp_compat.core.callsite import Line
from ddp_compat.core.findings import Finding
from ddp_compat.core.ledger import Ledger


@pytest.fixture(autouse=True)
def fresh_process(monkeypatch, caplog):
    monkeypatch.setattr(messages, "_logged", set())
    monkeypatch.setenv("RANK", " 3")
    monkeypatch.delenv(settings.STRICT, raising=False)
    caplog.set_level(logging.INFO, "ddp_compat")


def finding(outcome=findings.REPAIRED, cause="A cause."):
    return Finding.here("patch", "kind", cause, "A fix.", outcome, "A repair.", Line("a.py", 7))


def test_a_finding_knows_its_rank_and_the_users_line():
    made, line = Finding.here("patch", "kind", "", "", findings.WARNED), sys._getframe().f_lineno
    assert (made.ranks, made.file, made.line) == ((3,), __file__, line)


def test_the_message_has_every_part(caplog):
    findings.deliver(finding())
    (message,) = caplog.messages
    assert message.startswith("[ddp_compat patch]")
    assert all(part in message for part in ("rank 3", "a.py:7", "A cause. A fix. A repair."))


def test_each_is_delivered_once(caplog):
    for cause in ("One.", "One.", "Two."):
        findings.deliver(finding(cause=cause))
    assert len(caplog.messages) == 2
    for cause in ("Three.", "Four."):
        findings.deliver(finding(cause=cause), once_for="a model")
    assert len(caplog.messages) == 3


@pytest.mark.parametrize(
    "outcome, level, raised",
    [
        (findings.REPAIRED, logging.WARNING, True),
        (findings.SUPPLIED, logging.INFO, True),
        (findings.WARNED, logging.WARNING, True),
        (findings.EXPLAINED, logging.WARNING, False),
        (findings.FAILED, logging.WARNING, False),
    ],
)
def test_strict_mode_raises_in_place_of_a_repair(monkeypatch, caplog, outcome, level, raised):
    findings.deliver(finding(outcome))
    assert [record.levelno for record in caplog.records] == [level]
    monkeypatch.setenv(settings.STRICT, " True\r")
    try:
        findings.deliver(finding(outcome))
    except RuntimeError as error:
        assert raised and "A cause. A fix." in str(error) and "A repair." not in str(error)
    else:
        assert not raised


def test_a_strict_error_passes_through_code_that_watches(monkeypatch):
    monkeypatch.setenv(settings.STRICT, "1")
    ledger = Ledger()
    with pytest.raises(RuntimeError, match="strict mode"), ledger.contained():
        findings.deliver(finding())
    assert ledger.open


def test_an_error_carries_its_finding_to_another_process():
    error = pickle.loads(pickle.dumps(findings.as_error(finding(), ValueError, lead="Lead. ")))
    assert type(error) is ValueError and str(error).startswith("Lead. [ddp_compat patch]")
    assert findings.carried_by(error) == finding()._replace(outcome=findings.RAISED)
    assert findings.carried_by(ValueError()) is None


def test_an_explanation_inside_an_error_is_not_logged(caplog):
    error = RuntimeError("torch's words")
    findings.add_to_error(error, finding(findings.EXPLAINED))
    assert str(error).startswith("torch's words\n[ddp_compat patch]") and caplog.messages == []
    error = OSError(98, "in use")
    findings.add_to_error(error, finding(findings.EXPLAINED))
    assert error.args == (98, "in use") and len(caplog.messages) == 1
