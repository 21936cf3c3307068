"""Decide who finds a restored name."""

from ..core import settings
from ..core.callsite import SCRIPT, caller, module_of, package_of, who_asks
from ..torch_api.removed import acts_for_compiled_code


def caller_is_served(library: str) -> bool:
    """Return whether the code that asks gets a name which ``library`` has removed.

    The library itself does not. In strict mode neither does an installed package: it may only be
    testing for the name, and if it needs the name it fails by itself.
    """
    frame = caller()
    if package_of(frame) == library:
        return acts_for_compiled_code(module_of(frame))
    return who_asks(frame) == SCRIPT or not settings.strict()
