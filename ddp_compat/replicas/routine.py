"""Short cuts through ``step`` for a model that has settled, and on which nothing has happened.

Each does what the long way would do in that state, and leaves every other state to it. A step
evicts this code from the caches, so that each call and each lookup costs microseconds.
"""

import functools
from threading import get_ident
from typing import Any, Callable

from torch import is_grad_enabled

from ..internals.ddp import raise_unless_complete
from . import registry
from .registry import replicas

Call = Callable[..., Any]

_latest = 0  # the id of the wrapper that last took the short cut forward


def forward(long_way: Call, original: Call) -> Call:
    @functools.wraps(original)
    def short_cut(*args: Any, **kwargs: Any) -> Any:
        global _latest
        replica = replicas.get(id(args[0]))
        if replica is None or not replica.routine or replica.armed or not is_grad_enabled():
            return long_way(*args, **kwargs)
        if not replica.inventory.looks_unchanged():
            return long_way(*args, **kwargs)
        _latest = id(args[0])
        replica.bypasses, replica.ran_backward, replica.thread = 0, False, get_ident()
        replica.glanced = replica.reviewed = True
        return original(*args, **kwargs)

    return short_cut


def arming(long_way: Call, original: Call) -> Call:
    @functools.wraps(original)
    def short_cut(*args: Any, **kwargs: Any) -> Any:
        replica = replicas.get(_latest)
        if replica is None or replica.reducer_id != id(args[0]) or replica.comm_hook is not None:
            return long_way(*args, **kwargs)
        if not (replica.routine and replica.reviewed):
            return long_way(*args, **kwargs)
        replica.reviewed, replica.armed = False, True
        return original(*args, **kwargs)

    return short_cut


def finish_step() -> bool:
    """After backward, with only one wrapper alive. False if there is more to do than count."""
    replica = replicas.get(_latest)
    if replica is None or len(replicas) > 1 or replica.comm_hook is not None:
        return False
    heard = replica.listener.heard
    if not (replica.routine and replica.armed and heard):
        return False
    if replica.shared_steps >= replica.counts_until:
        return False
    try:
        raise_unless_complete(replica.wrapper().reducer)
    except (RuntimeError, AttributeError):  # the second if the wrapper has just been freed
        return False
    heard.clear()
    replica.armed, replica.ran_backward = False, True
    replica.steps += 1
    replica.shared_steps += 1
    registry.steps_finished += 1
    return True
