"""The torch releases at which behaviour changes, where no probe can tell.

The tests hold each key to an experiment on the running torch, and tox.ini to an environment on each
side of it.
"""

import sys

from .patch import NotNeeded

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Tuple

    Release = Tuple[int, ...]

VIEW_AS_DTYPE = (1, 8)  # Tensor.view(dtype) reads a float's bits
ELASTIC_LAUNCHER = (1, 9)  # torch.distributed.run
STORE_WATCHES_KEYS = (1, 9)  # through a second connection from each rank
NATIVE_AMP = (1, 10)  # autocast on a CPU, and its cache can be turned off
STORE_STOPS_WATCHING = (2, 1)
WRAP_HONOURS_BROADCAST_BUFFERS = (2, 1)
RENDEZVOUS_RELEASES_GIL = (2, 1)
FLOAT16_ON_CPU = (2, 3)  # for autocast and the fused unscale


def release_of(version: str) -> "Release":
    """Return the numbers of a version. ``2.1.0a0+git1a2b`` counts as 2.1.0."""
    from packaging.version import Version

    return Version(version).release


def torch_at_least(key: "Release") -> bool:
    """Return whether the installed torch is this release or a later one."""
    import torch

    return release_of(str(torch.__version__)) >= key


def require_torch(key: "Release") -> None:
    """Have a hook stop, as not needed, on a torch older than this."""
    if not torch_at_least(key):
        raise NotNeeded(f"it is for torch {dotted(key)} and later")


def describe_torch() -> str:
    """Name the torch that is imported, for the status."""
    return f"torch {getattr(sys.modules['torch'], '__version__', '')}"


def dotted(release: "Release") -> str:
    """Return ``1.10`` for ``(1, 10)``."""
    return ".".join(map(str, release))
