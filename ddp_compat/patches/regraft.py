"""The trained parameters change after the wrap (pytorch/pytorch#12603).

The work is in ``replicas``: ``inventory`` sees the change and ``repair`` re-wraps.
"""

from ..core.patch import Hook, Patch
from ._shared import track_wrappers_for

PATCH = Patch("regraft", Hook("torch", track_wrappers_for("regraft")))
