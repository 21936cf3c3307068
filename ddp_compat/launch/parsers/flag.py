"""Give a parser the local rank in the form that it declared. These rules hold for every parser."""

import re
from typing import Any, Callable, Iterator, List, NamedTuple, Optional, Tuple

from ...core import source
from ...core.callsite import user_frame, users_files
from ...core.findings import EXPLAINED, REPAIRED, Finding, deliver
from .. import exports
from ..rank_process import claim_local_rank
from ..variables import malformed, text_of

SPELLINGS = ("--local_rank", "--local-rank")

_PASS_NO_FLAG = "Start the job with torchrun or python -m ddp_compat, which pass no such flag."

_left_out: Optional[str] = None  # the flag's value, for a sub-command or a configuration


class Option(NamedTuple):
    """A parser's declaration of the local rank."""

    spelling: str
    default: Any
    required: bool
    given: bool  # it has a value from elsewhere, such as an abbreviated flag or a file
    fix: str
    quiet: bool = False  # a library declared it, and reads LOCAL_RANK itself


class Parser(NamedTuple):
    """What the rules need to know of a parser."""

    option: Optional[Option]
    accepts: Callable[[str], bool]  # takes this spelling as it stands
    keeps_unknown: bool = False  # hands back what it does not know, perhaps for a second parser
    has_commands: bool = False  # a command owns the later words, and the launcher's flag is first
    flags_last: bool = False  # a flag must follow the command


class _Flag(NamedTuple):
    start: int
    end: int
    spelling: str
    value: str


def rewritten(parser: Parser, words: List[str]) -> List[str]:
    """Return the arguments with the launcher's flag renamed, left out or added."""
    global _left_out
    option, words = parser.option, list(words)
    flags = list(_flags_in(words, parser.has_commands))
    if option is not None and not flags:
        value = missing_value(option)
        added = [] if value is None else [f"{option.spelling}={value}"]
        return words + added if parser.flags_last else added + words
    if option is not None:
        claim_local_rank()
    for flag in reversed(flags):
        if parser.accepts(flag.spelling):
            continue
        if option is not None:
            cause = f"declares {option.spelling}, but the launcher passed {flag.spelling}"
            _report(cause + " first" * parser.flags_last, option.fix, "Passed on as declared.")
            del words[flag.start : flag.end]
            at = len(words) if parser.flags_last else flag.start
            words.insert(at, f"{option.spelling}={flag.value}")
        elif not parser.keeps_unknown:
            cause = f"does not declare the launcher's {flag.spelling}"
            _report(cause, _PASS_NO_FLAG, "Left it out.")
            del words[flag.start : flag.end]
            _left_out = flag.value.strip()
    return words


def missing_value(option: Option) -> Optional[str]:
    """Return the local rank for an option that no flag has set, or None to leave its default."""
    is_rank = claim_local_rank()
    value = _left_out or (text_of("LOCAL_RANK") if is_rank or option.required else "")
    if option.given or value in ("", "-1"):  # scripts say "not distributed" with -1
        return None
    if not value.isdecimal():
        error = malformed("LOCAL_RANK", value, "a whole number from 0")
        deliver(error.finding("local-rank", EXPLAINED))
        return None
    if not option.required and str(option.default) == value:
        return None
    expected = _left_out or "LOCAL_RANK" in exports.exported()  # reported already, or asked for
    if not expected and (option.required or not (option.quiet or _script_reads_the_variable())):
        cause = f"declares {option.spelling}, which this launcher does not pass"
        _report(cause, option.fix, "Set from LOCAL_RANK.")
    return value


def split_off(words: List[str]) -> Tuple[List[str], List[str]]:
    """Return the words of the launcher's flag, and the others."""
    places = {at for flag in _flags_in(words, False) for at in range(flag.start, flag.end)}
    others = [word for at, word in enumerate(words) if at not in places]
    return [words[at] for at in sorted(places)], others


def _flags_in(words: List[str], first_only: bool) -> Iterator[_Flag]:
    for at, word in enumerate(words[:1] if first_only else words):
        if word == "--":
            return
        spelling, equals, value = str(word).partition("=")
        if not equals and at + 1 < len(words):
            value = str(words[at + 1])
        if spelling in SPELLINGS and re.fullmatch(r"\s*-?\d+\s*", value):
            yield _Flag(at, at + (1 if equals else 2), spelling, value)


def is_named(spelling: str, words: List[str]) -> bool:
    """Return whether one of the words is this option, with whatever value."""
    return any(str(word).partition("=")[0] == spelling for word in words)


def _script_reads_the_variable() -> bool:
    """Such a script is right as it stands, and declares the option only for older launchers."""
    paths = {user_frame().f_code.co_filename, *users_files()}
    return any(re.search(r"(environ|getenv).*LOCAL_RANK", source.text(path)) for path in paths)


def _report(mismatch: str, fix: str, repair: str) -> None:
    cause = f"The script {mismatch}."
    deliver(Finding.here("local-rank", "local-rank-flag", cause, fix, REPAIRED, repair))
