"""The life of a repair.

::

    NONE --> SUSPECTED --> AGREED --> NONE        the wrapper has a new reducer
                       --> SET_ASIDE --> NONE     the script has undone the change
                       --> NONE                   the change did no harm
"""

import enum
from typing import Dict, Iterable, List, NamedTuple, Optional, Set

from torch import Tensor

from ..core.findings import Finding
from .changes import Changes, Entry, ids


class Stage(enum.Enum):
    NONE = "the reducer serves the model"
    SUSPECTED = "the model has changed, and the step will show whether that matters"
    AGREED = "every rank will re-wrap before it next reduces gradients"
    SET_ASIDE = "not every rank came to a repair, and the job goes on as on stock torch"


class Plan(NamedTuple):
    """What the ranks have agreed on."""

    reduced: List[Entry]  # the new reducer's parameters
    arriving: Dict[str, Tensor]  # parameters that were outside, and may differ between ranks


class RepairState:
    """Only these methods change the state. Others read it."""

    def __init__(self) -> None:
        self.stage = Stage.NONE
        self.changes: Optional[Changes] = None  # while SUSPECTED
        self.plan: Optional[Plan] = None  # while AGREED
        self.unshared: Optional[Finding] = None  # a change set aside that breaks the reducer
        self.declined: Set[str] = set()  # added parameters that only a check-in can still take in
        self._declined_damage: List[List[int]] = []

    def suspect(self, changes: Optional[Changes]) -> None:
        """Take the result of a review, less what has been set aside."""
        if self.stage is Stage.AGREED:
            return
        if changes is not None:
            added = [name for name in changes.added if name not in self.declined]
            if _damage(changes) == self._declined_damage:
                changes = Changes()
            else:
                self.unshared = None
            changes = changes._replace(added=added)
        else:
            self.unshared, self._declined_damage = None, []
        self.changes = changes if changes is not None and any(changes) else None
        at_rest = Stage.SET_ASIDE if self.unshared or self.declined else Stage.NONE
        self.stage = Stage.SUSPECTED if self.changes else at_rest

    def agree(self, plan: Plan) -> None:
        """Note that every rank has this plan."""
        self.stage, self.changes, self.plan = Stage.AGREED, None, plan

    def set_aside(self, changes: Changes, unshared: Optional[Finding]) -> None:
        """Wait no more to repair what these changes did to the reducer's own parameters."""
        self.stage, self.changes = Stage.SET_ASIDE, None
        self._declined_damage, self.unshared = _damage(changes), unshared

    def decline(self, names: Iterable[str]) -> None:
        """Wait for these added parameters no more."""
        self.declined.update(names)

    def finish(self, plan: Plan) -> None:
        """Note that the wrapper has its new reducer."""
        self.declined.difference_update(plan.arriving)
        self.stage, self.changes, self.plan = Stage.NONE, None, None
        self.unshared, self._declined_damage = None, []

    def cuts_off_the_reducer(self) -> bool:
        """Return whether a cast was left unrepaired. The other ranks may then be anywhere."""
        return self.unshared is not None and self.unshared.patch == "recast"


def _damage(changes: Changes) -> List[List[int]]:
    return [ids(changes.cast), ids(changes.dropped())]
