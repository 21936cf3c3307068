"""Tell from the environment whether this process is one of several ranks."""

from typing import Optional

from . import schedulers
from .variables import text_of, whole_number


def sign_of_several_ranks() -> Optional[str]:
    """Return a setting such as ``WORLD_SIZE=2`` that shows it, or None. Raise ``Unusable``."""
    most = {"WORLD_SIZE": 1, "RANK": 0, "LOCAL_RANK": 0}
    source = schedulers.scheduler()
    if source is not None:
        most.update({source.world_size: 1, source.rank: 0})
    for name, limit in most.items():
        if text_of(name) and whole_number(name, text_of(name)) > limit:
            return f"{name}={text_of(name)}"
    return None
