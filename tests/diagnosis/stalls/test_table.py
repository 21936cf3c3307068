import pytest

from ddp_compat.diagnosis.stalls.position import BACKWARD, BARRIER, NOTHING, Position
from ddp_compat.diagnosis.stalls.table import describe

FORWARD = "a collective (the wrapper's forward)"


def table(*waits):
    positions = [wait and Position(7, wait, "train.py:9", at) for at, wait in enumerate(waits)]
    return describe(dict(enumerate(positions)), 300, reporter=0)


def test_like_ranks_share_a_row():
    rows = table(*[BACKWARD] * 5, BARRIER, *[BACKWARD] * 250).splitlines()[2:-1]
    assert [row.split("  ")[1] for row in rows] == ["ranks 0-4, 6-255", "rank 5"]


@pytest.mark.parametrize(
    "waits, cause",
    [
        ((BACKWARD, None), "rank 1 died or froze"),
        ((BARRIER, NOTHING), "work on rank 1 only"),
        ((FORWARD, BARRIER), "work on rank 0 only that calls the wrapper"),
        ((BARRIER, FORWARD), "uneven batches. Rank 0 left the loop"),
        ((BARRIER, "a collective (all_reduce)"), "a collective that only some ranks call"),
    ],
)
def test_the_likely_cause(waits, cause):
    assert "Likely cause: " + cause in table(*waits)


def test_no_cause_is_claimed_where_the_table_shows_none():
    assert "Likely cause" not in table(BACKWARD, BACKWARD)
