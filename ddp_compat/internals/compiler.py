"""torch.compile."""

import importlib
from typing import Any

MODULE = "torch._dynamo"


def never_trace(dynamo: Any, *packages: str) -> None:
    """Have dynamo run these packages as plain Python, as it does torch's own DDP."""
    rules = getattr(dynamo, "skipfiles", None) or importlib.import_module(MODULE + ".trace_rules")
    for package in packages:
        rules.add(package)
