"""Describe an argparse parser to the rules for the local rank."""

import argparse
import sys
import threading
from typing import Any, List, Optional

from ...core.arguments import Call, with_parameters
from ...core.callsite import users_files
from ...core.ledger import Ledger
from . import command_line
from .flag import SPELLINGS, Option, Parser, rewritten

_FIX = (
    "To fix the script, use add_argument('--local-rank', '--local_rank', type=int,"
    " default=os.environ.get('LOCAL_RANK', -1))."
)
_FIX_FOR_A_LIBRARY = "To fix the script, have it read os.environ['LOCAL_RANK'] and pass no flag."


_outermost = threading.local()  # the parse that calls the others, such as its sub-command's


def handler(ledger: Ledger, keeps_unknown: bool) -> Call:
    """Return the ``around`` for a method that parses."""

    @with_parameters
    def parse(original: Call, self: Any, args: Any = None, namespace: Any = None) -> Any:
        words = sys.argv[1:] if args is None else args
        outer = typed = getattr(_outermost, "has_command_line", None)
        with ledger.contained():
            if isinstance(words, (list, tuple)):  # some subclasses take one string
                typed = command_line.is_source_of(words) if outer is None else outer
                if typed:
                    changed = _as_declared(self, list(words), namespace, keeps_unknown)
                    args = args if changed == list(words) else changed
        _outermost.has_command_line = typed
        try:
            result = original(self, args, namespace)
        finally:
            _outermost.has_command_line = outer
        if typed and keeps_unknown:
            command_line.left_over(result[1])
        return result

    return parse


def _as_declared(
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
