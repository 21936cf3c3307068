"""Describe a command of click or typer to the rules for the local rank."""

import sys
import weakref
from typing import Any, List, MutableSet

from ...core.arguments import Call, with_parameters
from ...core.ledger import Ledger
from . import command_line
from .flag import SPELLINGS, Option, Parser, is_named, rewritten

_CORES = {"click": "click.core", "typer": "typer._click.core"}
_FIXES = {
    "click": "click.option('--local-rank', '--local_rank', default=-1, envvar='LOCAL_RANK')",
    "typer": "typer.Option(-1, '--local-rank', '--local_rank', envvar='LOCAL_RANK')",
}


def apply(package: Any, ledger: Ledger) -> None:
    """Wrap ``Command.parse_args``, which groups call too."""
    with_command_line: MutableSet[Any] = weakref.WeakSet()  # the contexts of outermost commands

    @with_parameters
    def parse_args(original: Call, self: Any, ctx: Any, args: List[str]) -> Any:
        with ledger.contained():
            if ctx.parent is None and command_line.is_source_of(args):
                with_command_line.add(ctx)
            if ctx.find_root() in with_command_line:
                changed = rewritten(_described(self, ctx, list(args)), list(args))
                args = args if changed == list(args) else changed
        return original(self, ctx, args)

    core = sys.modules.get(_CORES[package.__name__])
    if core is not None:
        ledger.wrap(core.Command, "parse_args", parse_args)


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
