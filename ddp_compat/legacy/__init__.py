"""legacy-torch, legacy-numpy and legacy-python restore what has been removed, and only that.

``rules`` defines a rule, ``install`` applies rules, and each family of rules has a file.
"""

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from ..core.ledger import Ledger


def restore_torch(_: "Any", ledger: "Ledger") -> None:
    """Apply the rules for torch and torchvision."""
    from .install_torch import TorchInstaller

    TorchInstaller("legacy-torch", ledger).install()


def restore_numpy(_: "Any", ledger: "Ledger") -> None:
    """Apply the rules for NumPy."""
    from .install_numpy import NumPyInstaller

    NumPyInstaller("legacy-numpy", ledger).install()


def restore_python(_: "Any", ledger: "Ledger") -> None:
    """Apply the rules for the standard library, Pillow and PyYAML."""
    import random

    from .install import Installer

    Installer("legacy-python", ledger).install()
    generator = vars(random)["seed"].__self__
    for name in ("randrange", "sample", "seed", "shuffle"):  # bound before the class was changed
        ledger.set(random, name, getattr(generator, name))
