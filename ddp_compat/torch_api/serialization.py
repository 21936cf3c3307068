"""Probe ``torch.load``."""

import torch


def loads_weights_only_by_default() -> bool:
    """Return whether ``torch.load`` restricts its unpickler unless it is told not to."""
    return hasattr(torch.serialization, "_default_to_weights_only")
