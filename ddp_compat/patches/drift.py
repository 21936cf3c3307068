"""Replicas differ, and torch says nothing.

The work is in ``replicas``: ``drift`` compares at the check-in, ``second_look`` confirms, and
``bypass`` compares where there is no check-in.
"""

from ..core.patch import Hook, Patch
from ._shared import track_wrappers_for

PATCH = Patch("drift", Hook("torch", track_wrappers_for("drift")))
