"""The runner's options. Everything from the script's name on belongs to the script."""

import argparse
from typing import List, NoReturn, Tuple

from .. import __version__
from ..patches import GROUPS, PATCHES

# Passed on to torch's launcher, with the help for each.
LAUNCHER_OPTIONS = {
    "nproc-per-node": "start this many ranks with torch's launcher",
    "nnodes": "the number of machines",
    "node-rank": "this machine's number, from 0",
    "master-addr": "the address of machine 0",
    "master-port": "a free port on machine 0",
    "rdzv-backend": "as for torchrun",
    "rdzv-endpoint": "as for torchrun",
    "rdzv-id": "as for torchrun",
    "rdzv-conf": "as for torchrun",
    "max-restarts": "as for torchrun",
}
_TAKE_A_VALUE = {
    "--" + name
    for name in ["enable", "disable", "cpu-devices", "report", "local-rank", *LAUNCHER_OPTIONS]
}


class UsageError(Exception):
    """Shown as one line, with exit status 2."""


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(message + " (see --help)")


def _count(text: str) -> int:
    if not text.strip().isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"must be a whole number from 1, not {text!r}")
    return int(text)


def _list_of_patches() -> str:
    rows = [(patch.name + ("" if patch.default else " *"), patch.summary) for patch in PATCHES]
    rows += [(name + " *", "a group: " + ", ".join(members)) for name, members in GROUPS.items()]
    lines = [f"  {name:<21} {summary}" for name, summary in rows]
    return "\n".join(["patches (* is off unless named):", *lines])


def _parser() -> _Parser:
    parser = _Parser(
        prog="ddp-compat",
        usage="python -m ddp_compat [options] (script.py | -m module) [arguments]",
        description="Run a script, and every Python process that it starts, with the patches on.",
        epilog=_list_of_patches(),
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    add = parser.add_argument
    for flag, text in (("--enable", "patches to turn on"), ("--disable", "patches to turn off")):
        add(flag, action="append", default=[], metavar="NAMES", help=text + ", with commas")
    for name in ("cpu", "legacy", "check"):
        add("--" + name, dest="enable", action="append_const", const=name, help=f"--enable {name}")
    add("--cpu-devices", type=_count, metavar="N", help="pretend to have N GPUs; implies --cpu")
    add("--report", metavar="FILE", help="write the job's findings to this file, as JSON")
    add("--strict", action="store_true", help="raise where a repair or a warning would be")
    add("--status", action="store_true", help="show the state of each patch")
    add("--doctor", action="store_true", help="check that this machine can run a distributed job")
    add("--version", action="version", version="ddp_compat " + __version__)
    launcher = parser.add_argument_group("launching")
    for name, text in LAUNCHER_OPTIONS.items():
        launcher.add_argument("--" + name, metavar="VALUE", help=text)
    return parser


def _split(arguments: List[str]) -> Tuple[List[str], List[str], List[str]]:
    """Our options in canonical spelling, the launcher's flag as it came, and the command."""
    ours, local_rank, rest = [], [], list(arguments)
    while rest and rest[0].startswith("-") and rest[0] != "-" and rest[0][:2] not in ("-m", "-c"):
        typed = rest.pop(0)
        if typed == "--":
            break
        flag, equals, value = typed.partition("=")
        flag = flag.lower().replace("_", "-")
        values = [rest.pop(0)] if flag in _TAKE_A_VALUE and not equals and rest else []
        # "--enable a, b" reaches us as two words.
        while (values[-1] if values else value).endswith(",") and rest:
            values = [" ".join(values or [value]) + rest.pop(0)]
            equals = value = ""
        if flag == "--local-rank":  # torch.distributed.launch puts it first
            local_rank = [typed] + values
        else:
            ours += [flag + equals + value] + values
    return ours, local_rank, rest


def parse(arguments: List[str]) -> argparse.Namespace:
    """``target`` is ``[script]``, ``["-m", module]`` or ``["-c", code]``; then ``arguments``."""
    ours, local_rank, command = _split(arguments)
    options = _parser().parse_args(ours)
    length = 1
    if command and command[0][:2] in ("-m", "-c"):
        command[:1] = filter(None, (command[0][:2], command[0][2:]))
        length = 2
        if len(command) < length:
            raise UsageError(f"{command[0]} needs an argument")
    options.target, options.arguments = command[:length], local_rank + command[length:]
    options.launch = {
        name: getattr(options, name.replace("-", "_")).strip()
        for name in LAUNCHER_OPTIONS
        if getattr(options, name.replace("-", "_")) is not None
    }
    return options
