"""Gives the local rank to the first function that fire calls and that can take it.

fire takes either spelling. It refuses the flag before a command, and after running a function
that has no such parameter. So the flag is held back until fire has picked each function.
"""

import inspect
from typing import Any, List, Optional

from ...core.arguments import Call, with_parameters
from ...core.ledger import Ledger
from . import command_line
from .flag import SPELLINGS, Option, Parser, is_named, rewritten, split_off

_FIX = (
    "To fix the script, give the parameter the default int(os.environ.get('LOCAL_RANK', -1)), and"
    " start it with a launcher that passes no flag."
)


def apply(fire: Any, ledger: Ledger) -> None:
    """Wrap the function behind ``Fire``, which itself looks at its caller's frame."""
    commands: List[Optional[_Command]] = [None]  # a command may call Fire in its turn

    @with_parameters
    def run(original: Call, component: Any, args: List[str], *rest: Any, **options: Any) -> Any:
        command = None
        with ledger.contained():
            if command_line.is_source_of(args):
                command = _Command(component, args)
                args = command.words
        commands.append(command)
        try:
            trace = original(component, args, *rest, **options)
        finally:
            commands.pop()
        if command is not None:
            with ledger.contained():
                command.leave_out()
        return trace

    @with_parameters
    def make_parser(original: Call, fn: Any, *rest: Any) -> Call:
        parse, command = original(fn, *rest), commands[-1]

        def parse_with_local_rank(words: List[str]) -> Any:
            with ledger.contained():
                words = command.words_for(fn, words) if command else words
            return parse(words)

        return parse_with_local_rank

    if hasattr(getattr(fire, "core", None), "_Fire"):  # a script may have its own fire.py
        ledger.wrap(fire.core, "_Fire", run)
        ledger.wrap(fire.core, "_MakeParseFn", make_parser)


class _Command:
    """One command line, with the launcher's flag held back until a function takes it."""

    def __init__(self, component: Any, words: List[str]) -> None:
        self._flags, self.words = split_off(words)
        self._misplaced = not callable(component) and self._flags[:1] == words[:1]
        self._taken = False

    def words_for(self, function: Any, words: List[str]) -> List[str]:
        """Return the words for the next call."""
        try:
            parameters = inspect.signature(function).parameters
        except (TypeError, ValueError):
            return words
        option, positional = None, len(_positional(words))
        if "local_rank" in parameters and not self._taken:
            parameter = parameters["local_rank"]
            by_place = parameter.kind != parameter.KEYWORD_ONLY and not inspect.isclass(function)
            given = by_place and list(parameters).index("local_rank") < positional
            given |= any(is_named(name, words) for name in (*SPELLINGS, "-local_rank", "-l"))
            required = parameter.default is parameter.empty
            option = Option("--local_rank", parameter.default, required, given, _FIX)
        if option or any(each.kind is each.VAR_KEYWORD for each in parameters.values()):
            self._taken |= bool(option or self._flags)
            parser = Parser(option, lambda spelling: not self._misplaced, flags_last=True)
            flags, self._flags = self._flags, []
            return rewritten(parser, words + flags)
        # A further word, or the separator, would go on to the function's result.
        if inspect.isroutine(function) and positional <= len(parameters) and "-" not in self.words:
            self.leave_out()
        return words

    def leave_out(self) -> None:
        """Report the flag, if no function has taken it."""
        flags, self._flags = self._flags, []
        rewritten(Parser(None, lambda spelling: False), flags)


def _positional(words: List[str]) -> List[str]:
    """Return the words that are neither a flag nor the value of one."""
    return [
        word
        for before, word in zip(["", *words], words)
        if not word.startswith("--") and ("=" in before or not before.startswith("--"))
    ]
