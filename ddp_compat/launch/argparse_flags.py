"""Give a parser the local rank in the form that it declared."""

import argparse
import linecache
import os
import re
import sys
from typing import Any, Iterator, List, NamedTuple, Optional

from ..core.callsite import user_frame, users_files
from ..core.findings import REPAIRED, Finding, deliver

_SPELLINGS = ("--local_rank", "--local-rank")


class _Flag(NamedTuple):
    start: int
    end: int
    spelling: str
    value: str


def as_declared(
    parser: argparse.ArgumentParser, words: List[str], namespace: Any, keeps_unknown: bool
) -> List[str]:
    """``keeps_unknown``: the caller takes what is left over, perhaps for a second parser."""
    options = parser._option_string_actions
    declared = next((spelling for spelling in _SPELLINGS if spelling in options), None)
    flags = list(_flags_in(parser, words))
    if declared is not None and not flags:
        return _from_environment(parser, declared, words, namespace) + words
    words = list(words)
    for flag in reversed(flags):
        if any(option.startswith(flag.spelling) for option in options):
            continue
        if declared is not None:
            _report(f"declares {declared}, but the launcher passed {flag.spelling}", "Renamed it.")
            words[flag.start : flag.end] = [f"{declared}={flag.value}"]
        elif not keeps_unknown:
            _report(f"does not declare the launcher's {flag.spelling}", "Left it out.")
            del words[flag.start : flag.end]
    return words


def _flags_in(parser: argparse.ArgumentParser, words: List[str]) -> Iterator[_Flag]:
    # A sub-command, or a command to be run, owns the later words. The launcher's flag is first.
    hands_on = any(a.nargs in (argparse.PARSER, argparse.REMAINDER) for a in parser._actions)
    for at, word in enumerate(words[:1] if hands_on else words):
        if word == "--":
            return
        spelling, equals, value = str(word).partition("=")
        if not equals and at + 1 < len(words):
            value = str(words[at + 1])
        if spelling in _SPELLINGS and re.fullmatch(r"\s*-?\d+\s*", value):
            yield _Flag(at, at + (1 if equals else 2), spelling, value)


def _from_environment(parser: Any, declared: str, words: List[str], namespace: Any) -> List[str]:
    action = parser._option_string_actions[declared]
    value = os.environ.get("LOCAL_RANK", "").strip()
    given = any(_could_name(word, declared) for word in words)
    preset: Optional[Any] = getattr(namespace, action.dest, action.default)
    if not value.isdecimal() or action.nargs == 0 or given or preset != action.default:
        return []
    if not action.required and str(action.default) == value:
        return []
    # A library's own parser, such as that of transformers, declares the option for the script.
    maker = type(parser).__module__
    from_library = (
        maker != "argparse"
        and getattr(sys.modules.get(maker), "__file__", None) not in users_files()
    )
    if action.required or not (from_library or _script_reads_the_variable()):
        _report(f"declares {declared}, which this launcher does not pass", "Set from LOCAL_RANK.")
    return [f"{declared}={value}"]


def _could_name(word: str, declared: str) -> bool:
    """argparse takes any unambiguous start of an option."""
    start = str(word).partition("=")[0]
    return len(start) > len("--local_") and declared.startswith(start)


def _script_reads_the_variable() -> bool:
    """Then it is right as it stands, and declares the option only for older launchers."""
    paths = {user_frame().f_code.co_filename, *users_files()}
    return any(
        re.search(r"(environ|getenv).*LOCAL_RANK", "".join(linecache.getlines(path)))
        for path in paths
    )


def _report(mismatch: str, repair: str) -> None:
    fix = (
        "To fix the script, use add_argument('--local-rank', '--local_rank', type=int,"
        " default=os.environ.get('LOCAL_RANK', -1))."
    )
    cause = f"The parser {mismatch}."
    deliver(Finding.here("local-rank", "local-rank-flag", cause, fix, REPAIRED, repair))
