"""A child process finds no CUDA where its parent had it. This is a diagnosis, not a cure."""

import os

from ..core.patch import Hook, Patch

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from ..core.ledger import Ledger

# Only these are ever recorded or shown: other variables may hold secrets.
_AT_START = {
    name: os.environ.get(name) for name in ("CUDA_VISIBLE_DEVICES", "LD_LIBRARY_PATH", "LD_PRELOAD")
}


def _apply(torch: "Any", ledger: "Ledger") -> None:
    from ..launch.child_cuda import Lineage

    Lineage(_AT_START).observe(torch.cuda, ledger)


PATCH = Patch("child-cuda", Hook("torch", _apply))
