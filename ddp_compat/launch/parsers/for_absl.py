"""Describe absl's flags to the rules for the local rank."""

from typing import Any, List

from ...core.arguments import Call, with_parameters
from ...core.ledger import Ledger
from . import command_line
from .flag import SPELLINGS, Option, Parser, is_named, rewritten

_FIX = (
    "To fix the script, use flags.DEFINE_integer('local_rank', os.environ.get('LOCAL_RANK', -1),"
    " '') and flags.DEFINE_alias('local-rank', 'local_rank')."
)


def apply(_: Any, ledger: Ledger) -> None:
    """Wait for ``absl.flags``, which the package does not import."""
    ledger.after_import("absl.flags", _wrap_parsing)


def _wrap_parsing(flags: Any, ledger: Ledger) -> None:
    @with_parameters
    def parse(original: Call, self: Any, argv: Any, known_only: bool = False) -> Any:
        with ledger.contained():
            if isinstance(argv, (list, tuple)) and argv and command_line.is_source_of(argv[1:]):
                program, *words = argv
                changed = rewritten(_described(self, words, known_only), words)
                argv = argv if changed == words else [program, *changed]
        return original(self, argv, known_only)

    ledger.wrap(flags.FlagValues, "__call__", parse)


def _described(values: Any, words: List[str], known_only: Any) -> Parser:
    spelling = next((spelling for spelling in SPELLINGS if spelling[2:] in values), None)
    option = None
    if spelling is not None:
        flag = values[spelling[2:]]
        given = not flag.using_default_value or flag.boolean or is_named(spelling[1:], words)
        option = Option(spelling, flag.default, False, given, _FIX)
    return Parser(option, lambda name: name[2:] in values, keeps_unknown=bool(known_only))
