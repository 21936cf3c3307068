"""Describe an argparse parser to the rules for the local rank."""

import argparse
import sys
from typing import Any, List, Optional

from ...core.callsite import users_files
from .flag import SPELLINGS, Option, Parser, rewritten

_FIX = (
    "To fix the script, use add_argument('--local-rank', '--local_rank', type=int,"
    " default=os.environ.get('LOCAL_RANK', -1))."
)
_FIX_FOR_A_LIBRARY = "To fix the script, have it read os.environ['LOCAL_RANK'] and pass no flag."


def as_declared(
    parser: argparse.ArgumentParser, words: List[str], namespace: Any, keeps_unknown: bool
) -> List[str]:
    """Return the arguments with the local rank as this parser declared it."""
    options = parser._option_string_actions
    described = Parser(
        _option(parser, words, namespace),
        lambda spelling: any(option.startswith(spelling) for option in options),
        keeps_unknown,
        any(action.nargs in (argparse.PARSER, argparse.REMAINDER) for action in parser._actions),
    )
    return rewritten(described, words)


def _option(parser: argparse.ArgumentParser, words: List[str], namespace: Any) -> Optional[Option]:
    options = parser._option_string_actions
    spelling = next((spelling for spelling in SPELLINGS if spelling in options), None)
    if spelling is None:
        return None
    action = options[spelling]
    given = any(_could_name(word, spelling) for word in words) or action.nargs == 0
    given |= getattr(namespace, action.dest, action.default) != action.default
    # A library's own parser, such as that of transformers, declares the option for the script.
    maker = type(parser).__module__
    source = getattr(sys.modules.get(maker), "__file__", None)
    from_library = maker != "argparse" and source not in users_files()
    fix = _FIX_FOR_A_LIBRARY if from_library else _FIX
    return Option(spelling, action.default, action.required, given, fix, quiet=from_library)


def _could_name(word: str, spelling: str) -> bool:
    """argparse takes any unambiguous start of an option."""
    start = str(word).partition("=")[0]
    return len(start) > len("--local_") and spelling.startswith(start)
