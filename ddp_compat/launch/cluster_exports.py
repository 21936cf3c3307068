"""UNWRITTEN."""


def apply(module: object, ledger: object) -> None:
    pass
