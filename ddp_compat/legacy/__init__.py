"""legacy-torch, legacy-numpy and legacy-python restore what has been removed, and only that.

The files named ``*_rows`` are the tables, which ``explain`` reads too. They import neither torch
nor NumPy. ``install`` applies a table, and the other files hold the code that its rows name.
"""

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from ..core.ledger import Ledger


def restore_torch(_: "Any", ledger: "Ledger") -> None:
    """Apply the table for torch and torchvision."""
    from .install_torch import install

    install(ledger)


def restore_numpy(_: "Any", ledger: "Ledger") -> None:
    """Apply the table for NumPy."""
    from .install_numpy import NumPyInstaller
    from .numpy_rows import TABLE

    NumPyInstaller(TABLE, ledger).install()


def restore_python(_: "Any", ledger: "Ledger") -> None:
    """Apply the table for the standard library, Pillow and PyYAML."""
    from .install import Installer
    from .python_rows import TABLE

    Installer(TABLE, ledger).install()
