"""The torch releases at which behaviour changes, where no probe can tell.

A test holds tox.ini to this table: every key needs an environment on each side.
"""

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Tuple

    Release = Tuple[int, ...]

NO_FUNCTION_BACKEND = (1, 3)  # torch.nn.backends.backend is gone
NO_CONTAINER_ABCS = (1, 9)  # torch._six starts to lose names
ELASTIC_LAUNCHER = (1, 9)  # torch.distributed.run
STORE_WATCHES_KEYS = (1, 9)  # through a second connection from each rank
VIEW_AS_DTYPE = (1, 9)  # Tensor.view(dtype) reads a float's bits
CAST_HAS_ONE_INPUT = (1, 10)  # a cast's grad_fn loses its first, empty, input
NATIVE_AMP = (1, 10)  # autocast on a CPU, and its cache can be turned off
DASHED_LAUNCHER_FLAGS = (2, 0)
STORE_STOPS_WATCHING = (2, 1)
WRAP_HONOURS_BROADCAST_BUFFERS = (2, 1)
FLOAT16_ON_CPU = (2, 4)  # for autocast and the fused unscale
RENDEZVOUS_RELEASES_GIL = (2, 4)


def release_of(version: str) -> "Release":
    """``2.1.0a0+git1a2b`` counts as 2.1.0, though as a version it sorts below it."""
    from packaging.version import Version

    return Version(version).release


def torch_at_least(key: "Release") -> bool:
    import torch

    return release_of(str(torch.__version__)) >= key


def dotted(release: "Release") -> str:
    return ".".join(map(str, release))
