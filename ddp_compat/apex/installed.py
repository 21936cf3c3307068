"""Tell which apex is installed. It has called itself 0.1 since 2019, so its files must tell."""

import os

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Callable, Optional

ABSENT = "no apex"
UNRELATED = "an apex that is not NVIDIA's"
WITH_AMP = "NVIDIA's apex with amp"
WITHOUT_AMP = "NVIDIA's apex without amp"
STANDIN = "the apex stand-in"

STANDIN_FOLDER = os.path.join(os.path.dirname(__file__), "standin")
_NVIDIA_PARTS = ("optimizers", "normalization", "multi_tensor_apply", "parallel", "contrib")


def folder() -> "Optional[str]":
    """Return where ``import apex`` leads, without importing it."""
    import importlib.util
    import sys

    module = sys.modules.get("apex")
    if module is not None:
        return next(iter(getattr(module, "__path__", ())), None)
    spec = importlib.util.find_spec("apex")
    if spec is None:
        return None
    return next(iter(spec.submodule_search_locations or ()), spec.origin)


def has_part(root: str, part: str) -> bool:
    """Return whether apex has this module. The bare folder that git can leave does not count."""
    path = os.path.join(root, part)
    return os.path.isfile(os.path.join(path, "__init__.py")) or os.path.isfile(path + ".py")


def kind() -> str:
    """Return one of the kinds above."""
    root = folder()
    if root is None:
        return ABSENT
    if root == STANDIN_FOLDER:
        return STANDIN
    if has_part(root, "amp"):
        return WITH_AMP
    if any(has_part(root, part) for part in _NVIDIA_PARTS):
        return WITHOUT_AMP
    return UNRELATED


def is_one_of(*kinds: str) -> "Callable[[], Optional[str]]":
    """Return the condition of a hook that is only for these kinds of apex."""
    return lambda: None if kind() in kinds else f"found {kind()}"
