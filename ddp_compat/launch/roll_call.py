"""Which ranks on this machine are waiting at an address. Each holds a file while it waits."""

import contextlib
import os
import re
import sys
import tempfile
import zlib
from typing import Iterator, List, Tuple

from .address import Address

if sys.platform != "win32":
    import fcntl


def _prefix(address: Address) -> str:
    """Containers can share a temporary folder and yet have a 127.0.0.1 each."""
    network = "/proc/self/ns/net"
    place = (
        address.host,
        address.port,
        address.path,
        os.path.exists(network) and os.readlink(network),
    )
    return f"ddp_compat-{zlib.crc32(repr(place).encode()):08x}-"


@contextlib.contextmanager
def present_at(address: Address) -> Iterator[None]:
    """The system lets go of the file however the process ends."""
    with contextlib.ExitStack() as held:
        with contextlib.suppress(OSError):  # no temporary folder, or one without locks
            prefix = f"{_prefix(address)}{address.rank}-{os.getpid()}-"
            entry = held.enter_context(tempfile.NamedTemporaryFile(prefix=prefix))
            if sys.platform != "win32":
                fcntl.flock(entry, fcntl.LOCK_EX)
        yield


def waiting_at(address: Address) -> List[Tuple[int, int]]:
    """Rank and process id of each."""
    pattern = re.compile(_prefix(address) + r"(\d+)-(\d+)-")
    try:
        folder = tempfile.gettempdir()
        matches = list(filter(None, map(pattern.match, os.listdir(folder))))
    except OSError:
        return []
    held = [match for match in matches if _is_held(os.path.join(folder, match.string))]
    return sorted((int(match.group(1)), int(match.group(2))) for match in held)


def _is_held(path: str) -> bool:
    if sys.platform == "win32":
        return True  # Windows deletes the file with its process
    try:
        if os.lstat(path).st_uid == os.getuid():
            with open(path, "rb") as entry:
                fcntl.flock(entry, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False
