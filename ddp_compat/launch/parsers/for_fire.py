"""Describe what fire is going to call to the rules for the local rank.

fire takes either spelling. It refuses the flag before a command, and after running a function
that has no such parameter.
"""

import inspect
from typing import Any, List, Optional, Tuple

from ...core.arguments import Args, Call, Kwargs, by_name
from ...core.ledger import Ledger
from .flag import SPELLINGS, Option, Parser, is_named, rewritten

_FIX = (
    "To fix the script, give the parameter the default int(os.environ.get('LOCAL_RANK', -1)), and"
    " start it with a launcher that passes no flag."
)


def apply(fire: Any, ledger: Ledger) -> None:
    """Wrap the function behind ``Fire``, which itself looks at its caller's frame."""

    def around(run: Call, args: Args, kwargs: Kwargs) -> Any:
        with ledger.contained():
            component, words = args[0], list(args[1])
            callers_names = (by_name(run, args, kwargs) or {}).get("context")
            parser = _described(callers_names if component is None else component, words)
            if parser is not None:
                args = (component, rewritten(parser, words), *args[2:])
        return run(*args, **kwargs)

    if hasattr(getattr(fire, "core", None), "_Fire"):  # a script may have its own fire.py
        ledger.wrap(fire.core, "_Fire", around)


def _described(component: Any, words: List[str]) -> Optional[Parser]:
    route = _route(component, _positional(words))
    if route is None or "-" in words:  # the separator chains a call to the result
        return None
    signatures, positional = route
    option, takes_any = None, False
    for signature in signatures:
        parameters = signature.parameters
        takes_any |= any(each.kind is each.VAR_KEYWORD for each in parameters.values())
        if "local_rank" in parameters:
            parameter = parameters["local_rank"]
            names = [name for name in parameters if name != "self"]
            by_position = signature is signatures[-1] and parameter.kind != parameter.KEYWORD_ONLY
            given = by_position and names.index("local_rank") < len(positional)
            given |= any(is_named(name, words) for name in (*SPELLINGS, "-local_rank", "-l"))
            required = parameter.default is parameter.empty
            option = Option("--local_rank", parameter.default, required, given, _FIX)
    before_command = not callable(component) and words[:1] and words[0].startswith(SPELLINGS)
    accepted = (option is not None or takes_any) and not before_command
    return Parser(option, lambda spelling: accepted, flags_last=True)


def _positional(words: List[str]) -> List[str]:
    """Return the words that are neither a flag nor the value of one."""
    return [
        word
        for before, word in zip(["", *words], words)
        if not word.startswith("--") and ("=" in before or not before.startswith("--"))
    ]


def _route(component: Any, words: List[str]) -> Optional[Tuple[List[inspect.Signature], List[str]]]:
    """Return the signature of each call to come, and the words left for the last of them.

    Return None if that cannot be known without running the script's code.
    """
    signatures = []
    while True:
        if inspect.isclass(component) or inspect.isroutine(component):
            try:
                signatures.append(inspect.signature(component))
            except (TypeError, ValueError):
                return None
        if inspect.isroutine(component) or (inspect.isclass(component) and not words):
            return signatures, words
        if not words:
            return None
        name, *words = words
        if isinstance(component, dict):
            component = component.get(name, component.get(name.replace("-", "_")))
        else:
            component = inspect.getattr_static(component, name.replace("-", "_"), None)
            component = getattr(component, "__func__", component)  # a static or class method
        if component is None:
            return None
