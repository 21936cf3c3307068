"""Describe a command of click or typer to the rules for the local rank."""

import sys
from typing import Any, List

from ...core.arguments import Args, Call, Kwargs
from ...core.ledger import Ledger
from .flag import SPELLINGS, Option, Parser, is_named, rewritten

_CORES = {"click": "click.core", "typer": "typer._click.core"}
_FIXES = {
    "click": "click.option('--local-rank', '--local_rank', default=-1, envvar='LOCAL_RANK')",
    "typer": "typer.Option(-1, '--local-rank', '--local_rank', envvar='LOCAL_RANK')",
}


def apply(package: Any, ledger: Ledger) -> None:
    """Wrap ``Command.parse_args``, which groups call too."""

    def around(parse: Call, args: Args, kwargs: Kwargs) -> Any:
        with ledger.contained():
            given = dict(zip(("self", "ctx", "args"), args), **kwargs)
            command, context, words = given["self"], given["ctx"], list(given["args"])
            changed = rewritten(_described(command, context, words), words)
            if changed != words:
                args, kwargs = (command, context, changed), {}
        return parse(*args, **kwargs)

    core = sys.modules.get(_CORES[package.__name__])
    if core is not None:
        ledger.wrap(core.Command, "parse_args", around)


def _described(command: Any, context: Any, words: List[str]) -> Parser:
    normal = context.token_normalize_func or str
    declared = {normal(name): each for each in command.params for name in each.opts}
    spelling = next((name for name in SPELLINGS if normal(name) in declared), None)
    option = None
    if spelling is not None:
        parameter = declared[normal(spelling)]
        given = (
            any(is_named(name, words) for name in parameter.opts)
            or getattr(parameter, "is_flag", False)
            or parameter.resolve_envvar_value(context) is not None
            or parameter.name in (context.default_map or ())
        )
        maker = "typer" if type(parameter).__module__.startswith("typer") else "click"
        fix = f"To fix the script, use {_FIXES[maker]}."
        option = Option(spelling, parameter.default, parameter.required, given, fix)
    return Parser(
        option,
        lambda name: normal(name) in declared,
        keeps_unknown=context.ignore_unknown_options,
        has_commands=not context.allow_interspersed_args,
    )
