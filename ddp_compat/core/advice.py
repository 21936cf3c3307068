"""The one type for a cause with its fix."""

from typing import NamedTuple


class Advice(NamedTuple):
    """What is wrong, and what to do about it, each in whole sentences."""

    cause: str
    fix: str
