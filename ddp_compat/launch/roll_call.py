"""Each rank holds a locked file while it waits at an address, so others on its machine can tell."""

import contextlib
import os
import socket
import sys
import tempfile
import time
import zlib
from typing import Iterator, Optional, Set

from .address import Address

if sys.platform != "win32":
    import fcntl


def _prefix(address: Address) -> str:
    """Machines and containers can share a temporary folder, and yet have a 127.0.0.1 each."""
    network = "/proc/self/ns/net"
    machine = socket.gethostname(), os.path.exists(network) and os.readlink(network)
    user = os.getuid() if sys.platform != "win32" else 0  # there each has a folder
    place = repr((machine, user, str(address)))
    return os.path.join(tempfile.gettempdir(), f"ddp_compat-{zlib.crc32(place.encode()):08x}-")


@contextlib.contextmanager
def claim(address: Address, role: str) -> Iterator[Optional[str]]:
    """Hold a role, such as a rank's number. Yield the id of a process that already holds it.

    The system lets go of the role however the process ends.
    """
    holder = None
    with contextlib.ExitStack() as held:
        with contextlib.suppress(OSError):  # there is no temporary folder, or it has no locks
            path = _prefix(address) + role
            if not _take(path, held):
                time.sleep(0.05)  # for the holder to write its id, or for waiting_at to let go
                holder = None if _take(path, held) else _holder(path)
        yield holder


def waiting_at(address: Address) -> Set[int]:
    """Return the ranks that wait on this machine. It opens the file of each."""
    try:
        folder, prefix = os.path.split(_prefix(address))
        roles = [name[len(prefix) :] for name in os.listdir(folder) if name.startswith(prefix)]
    except OSError:
        return set()
    ranks = [role for role in roles if role.isdecimal()]
    return {int(rank) for rank in ranks if _is_held(os.path.join(folder, prefix + rank))}


if sys.platform == "win32":  # Windows deletes a temporary file with the process that holds it

    def _take(path: str, held: contextlib.ExitStack) -> bool:
        try:
            descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_EXCL | os.O_TEMPORARY)
        except FileExistsError:
            return False
        held.callback(os.close, descriptor)
        os.write(descriptor, b"%d" % os.getpid())
        return True

    def _open(path: str, flags: int) -> int:
        return os.open(path, flags | os.O_TEMPORARY)

    def _is_held(path: str) -> bool:
        return True

else:

    def _take(path: str, held: contextlib.ExitStack) -> bool:
        descriptor = _open(path, os.O_RDWR | os.O_CREAT)
        held.callback(os.close, descriptor)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        held.callback(_remove, path)
        os.write(descriptor, b"%-20d" % os.getpid())
        return True

    def _open(path: str, flags: int) -> int:
        """Anyone can put a file or a link in the folder, so only one of our own is used."""
        descriptor = os.open(path, flags | os.O_NOFOLLOW | os.O_NONBLOCK, 0o600)
        status = os.fstat(descriptor)
        if status.st_uid != os.getuid() or status.st_nlink != 1:
            os.close(descriptor)
            raise PermissionError(path)
        return descriptor

    def _is_held(path: str) -> bool:
        try:
            with open(path, "rb", opener=_open) as entry:
                fcntl.flock(entry, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except OSError as error:
            return isinstance(error, BlockingIOError)
        return False

    def _remove(path: str) -> None:
        with contextlib.suppress(OSError):
            os.unlink(path)


def _holder(path: str) -> str:
    with open(path, errors="replace", opener=_open) as entry:
        return entry.read(20).strip() or "unknown"
