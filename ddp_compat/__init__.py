"""Make PyTorch scripts that break around DistributedDataParallel and apex train correctly.

Importing this package enables the default patches. It does not import torch.
"""

from .core import engine as _engine
from .core.engine import disable, enable, status

__all__ = ["disable", "enable", "status"]
__version__ = "0.1.0"

_engine.enable_from_environment()
