"""Where a rank is to meet the others, worked out as torch will work it out."""

import os
import socket
import sys
import urllib.parse
import urllib.request
from typing import Any, Dict, NamedTuple, Optional

_VARIABLES = ("RANK", "WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT")


class Address(NamedTuple):
    rank: int
    world_size: int
    host: str = ""
    port: int = 0
    path: str = ""  # for file://, which has no host

    def __str__(self) -> str:
        return f"file://{self.path}" if self.path else f"{self.host}:{self.port}"

    def is_listening(self) -> bool:
        try:
            socket.create_connection((self.host, self.port), timeout=2).close()
        except (OSError, ValueError, OverflowError):
            return False
        return True


class Unusable(Exception):
    """The settings cannot work, and torch will say so in its own way. The text adds the fix."""


def resolve(arguments: Dict[str, Any]) -> Optional[Address]:
    """From ``init_process_group``'s arguments. None where it does not meet by address."""
    method = arguments.get("init_method") or "env://"
    backend = str(arguments.get("backend")).lower()
    if (
        arguments.get("store") is not None
        or backend in ("mpi", "fake")
        or not isinstance(method, str)
    ):
        return None
    url = urllib.parse.urlparse(method)
    if url.scheme not in ("env", "tcp", "file"):
        return None
    given = dict(urllib.parse.parse_qsl(url.query))
    given.update(
        {key: arguments[key] for key in ("rank", "world_size") if arguments.get(key, -1) != -1}
    )
    if url.scheme == "env":
        return _from_environment(given)
    if "rank" not in given or "world_size" not in given:
        raise Unusable(f"With {url.scheme}://, pass rank= and world_size= to init_process_group.")
    rank, world_size = _number("rank", given["rank"]), _number("world_size", given["world_size"])
    if url.scheme == "file":
        return Address(rank, world_size, path=urllib.request.url2pathname(url.path))
    port = _port("The port in init_method", url.netloc.rpartition(":")[2])
    return Address(rank, world_size, url.hostname or "", port)


def _from_environment(given: Dict[str, Any]) -> Address:
    values = {name: given.get(name.lower(), os.environ.get(name, "")) for name in _VARIABLES}
    missing = [name for name, value in values.items() if value == ""]
    if missing:
        raise Unusable(
            f"{', '.join(missing)} not set: no launcher started this process. Start it with"
            f" {launch_command(values['WORLD_SIZE'] or 1)}"
        )
    rank, world_size = _number("RANK", values["RANK"]), _number("WORLD_SIZE", values["WORLD_SIZE"])
    return Address(
        rank, world_size, values["MASTER_ADDR"], _port("MASTER_PORT", values["MASTER_PORT"])
    )


def _number(name: str, value: Any) -> int:
    try:
        return int(value)
    except (TypeError, ValueError):
        raise Unusable(
            f"{name} is {value!r}, which is not a whole number. Correct it, or let a launcher set"
            f" it: {launch_command('N')}"
        ) from None


def _port(name: str, value: Any) -> int:
    port = _number(name, value)
    if not 0 <= port <= 65535:
        raise Unusable(f"{name} is {port}. Choose a free port from 1024 to 65535.")
    return port


def launch_command(ranks: Any) -> str:
    """Without the script's arguments, which may hold secrets."""
    spec = getattr(sys.modules["__main__"], "__spec__", None)
    script = f"-m {spec.name}" if spec else sys.argv[0]
    return f"python -m ddp_compat --nproc-per-node {ranks} {script}" + (
        " ..." if sys.argv[1:] else ""
    )
