import random

import pytest

from ddp_compat.core import messages, settings


def test_ranks_text_names_exactly_the_ranks():
    chance = random.Random(0)
    for _ in range(200):
        ranks = set(chance.sample(range(12), chance.randint(1, 12)))
        spans = [
            span.split("-") for span in messages.ranks_text(ranks).split(" ", 1)[1].split(", ")
        ]
        assert {rank for span in spans for rank in range(int(span[0]), int(span[-1]) + 1)} == ranks


def test_once_for_each_cause_through_the_logger(caplog):
    for text in ("100% first", "second"):
        messages.log_once("test", text, key="same")
    assert caplog.record_tuples == [("ddp_compat", 30, "[ddp_compat test] 100% first")]


@pytest.mark.parametrize(
    "text, seconds", [(" 2.5\r", 2.5), ("", 30), ("5s", 30), ("-1", 30), ("nan", 30)]
)
def test_wait_seconds(monkeypatch, caplog, text, seconds):
    monkeypatch.setenv(settings.WAIT_SECONDS, text)
    assert settings.wait_seconds(30) == seconds
    assert ("is ignored" in caplog.text) == (seconds == 30 and text != "")
