"""A cast after the wrap stops gradient sync (ultralytics/yolov5#2405, pytorch/pytorch#104336).

The work is in ``replicas``: ``casts`` sees the cast, ``listener`` carries the gradients over it,
and ``checkin`` and ``repair`` re-wrap.
"""

from ..core.patch import Hook, Patch
from ._shared import track_wrappers_for

PATCH = Patch("recast", Hook("torch", track_wrappers_for("recast")))
