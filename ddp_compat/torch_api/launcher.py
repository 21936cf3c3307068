"""Find the argument parser of torch's launcher."""

import argparse
import importlib
from typing import Any

from ..core import versions


def is_elastic() -> bool:
    """Return whether this torch has torchrun."""
    return versions.torch_at_least(versions.ELASTIC_LAUNCHER)


def module() -> Any:
    """Import and return torchrun, or before it ``torch.distributed.launch``."""
    return importlib.import_module("torch.distributed." + ("run" if is_elastic() else "launch"))


class _NeverParses(argparse.ArgumentParser):
    def parse_args(self, *args: Any, **kwargs: Any) -> Any:
        self.__class__ = argparse.ArgumentParser  # type: ignore[assignment]
        return self


def parser() -> argparse.ArgumentParser:
    """Return a new parser with the launcher's options."""
    launcher = module()
    if is_elastic():
        return launcher.get_args_parser()  # type: ignore[no-any-return]
    launcher.ArgumentParser = _NeverParses  # one function both builds the parser and uses it
    try:
        return launcher.parse_args()  # type: ignore[no-any-return]
    finally:
        launcher.ArgumentParser = argparse.ArgumentParser
