"""Replicas differ, and torch says nothing.

The work is in ``replicas``: ``drift`` compares at the check-in, ``bypass`` where there is none.
"""

from ..core.patch import Hook, Patch
from ._shared import track_wrappers_for

PATCH = Patch("drift", Hook("torch", track_wrappers_for("drift")))
