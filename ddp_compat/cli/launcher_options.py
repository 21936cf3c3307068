"""Ask the parser of the installed torch's launcher which options it has, and have it read them."""

import argparse
from typing import Any, Dict, List, NoReturn, Optional, Tuple


class UsageError(Exception):
    """Shown as one line, with exit status 2."""


def canonical(flag: str) -> str:
    """Return an option in lower case and with dashes."""
    return flag.lower().replace("_", "-")


def word(flag: str, value: Optional[str]) -> str:
    """Return an option and its value as one argument."""
    return flag if value is None else f"{flag}={value}"


def torch_launcher() -> Any:
    """Import torch, which takes a while, and return our module about its launcher."""
    try:
        import torch.distributed
    except (ImportError, OSError) as error:
        raise UsageError(f"launching needs torch, which fails to import: {error}") from None
    if not torch.distributed.is_available():
        raise UsageError(
            f"torch {torch.__version__} was built without distributed support, so it cannot launch"
            " ranks; use --enable single-process in place of the launcher's options"
        )
    from ..torch_api import launcher

    return launcher


def name() -> str:
    """Name the launcher, with the version of torch."""
    import torch

    return f"the launcher of torch {torch.__version__}"


def look_up(flag: str) -> Tuple[str, bool]:
    """Return the option that a flag names or abbreviates, and whether it takes a value."""
    try:
        actions = _actions(torch_launcher().parser())
    except UsageError as error:
        raise UsageError(f"{flag} is no option of ours, and {error}") from None
    matches = [flag] if flag in actions else [each for each in actions if each.startswith(flag)]
    found = {canonical(max(actions[each].option_strings, key=len)) for each in matches}
    if len(found) > 1:
        raise UsageError(f"{flag} could be any of {', '.join(sorted(found))}")
    if not found:
        raise UsageError(f"{flag} is no option of ours or of {name()} (see --help)")
    return found.pop(), actions[matches[0]].nargs != 0


def parsed(options: Dict[str, Optional[str]], command: List[str]) -> argparse.Namespace:
    """Return what the launcher's parser makes of these options, which ``look_up`` has named."""

    def refuse(message: str) -> NoReturn:
        raise UsageError(f"{name()} refuses {message}")

    parser = torch_launcher().parser()
    parser.error = refuse
    spellings = {canonical(spelling): spelling for spelling in parser._option_string_actions}
    words = [word(spellings[flag], value) for flag, value in options.items()]
    return parser.parse_args(words + command)  # type: ignore[no-any-return]


def _actions(parser: argparse.ArgumentParser) -> Dict[str, argparse.Action]:
    return {canonical(flag): action for flag, action in parser._option_string_actions.items()}
