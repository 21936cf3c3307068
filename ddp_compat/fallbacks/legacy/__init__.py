"""UNWRITTEN."""


def restore_torch(module: object, ledger: object) -> None:
    pass


def restore_numpy(module: object, ledger: object) -> None:
    pass


def restore_python(module: object, ledger: object) -> None:
    pass
