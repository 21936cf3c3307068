"""These taps turn forward, arming and backward into events for each ``TrackedDDP``.

They run on every step, which evicts them from the CPU's caches, so that each call costs
microseconds. That is why they reach their guards through ``try``, and not through ``with``.
"""

import contextlib
from threading import get_ident
from typing import Any, Iterator, List

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

from ..core.arguments import Args, Call, Kwargs
from ..core.ledger import Ledger
from ..torch_api import autograd, compiler, ddp, groups
from . import registry
from .guard import watching_the_model, watching_the_wrapper

steps_finished = 0  # by this process, with whichever wrappers

_in_backward: List[int] = []  # a thread's id for each backward pass under way
_joins: List[Any] = []


def tap_forward(ledger: Ledger) -> None:
    """Have each forward pass start with a review of the model."""
    ledger.wrap(DistributedDataParallel, "forward", compiler.unless_compiling(_around_forward))


def tap_backward(ledger: Ledger) -> None:
    """Tap what it takes to count steps, and to know which of them every rank takes."""
    ledger.wrap(dist.Reducer, ddp.ARMING_METHOD, _around_arming)
    backward = ledger.wrap(torch.autograd, "backward", compiler.unless_compiling(_around_backward))
    compiler.treat_as_original(backward)
    manager = groups.join_manager()
    if manager is not None:
        ledger.wrap(manager, "__enter__", _around_join_entry)
        ledger.wrap(manager, "__exit__", _around_join_exit)
    elif hasattr(DistributedDataParallel, "join"):
        ledger.wrap(DistributedDataParallel, "join", _around_join_generator)


def _around_forward(original: Call, args: Args, kwargs: Kwargs) -> Any:
    one = registry.by_id.get(id(args[0]))
    try:
        if one is not None and not autograd.in_functional_transform():
            if torch.is_grad_enabled():
                one.before_forward(args[0])
            else:
                one.before_evaluation(args[0], bool(_joins))
    except Exception as error:
        if not watching_the_model.absorbs(error):
            raise
    return original(*args, **kwargs)


def _around_arming(original: Call, args: Args, kwargs: Kwargs) -> Any:
    try:
        for one in registry.tracked:
            ours = one.reducer_id == id(args[0]) and len(args) == 2
            if ours and not autograd.in_functional_transform():
                outputs = one.on_arming(one.wrapper(), args[1])
                if outputs is None:
                    return None
                args = args[0], outputs
    except Exception as error:
        if not watching_the_model.absorbs(error):
            raise
    return original(*args, **kwargs)


def _around_backward(original: Call, args: Args, kwargs: Kwargs) -> Any:
    thread = get_ident()
    # Checkpointing and the relay run a pass inside another, and on a GPU in another thread.
    nested = _in_backward and (thread in _in_backward or autograd.inside_backward())
    if nested or not registry.tracked:
        return original(*args, **kwargs)
    _in_backward.append(thread)
    failed = True
    try:
        result = original(*args, **kwargs)
        failed = False
    finally:
        try:
            _after_backward(thread, failed)
        except Exception as error:
            if not watching_the_wrapper.absorbs(error):
                raise
        finally:
            _in_backward.remove(thread)
    return result


def _after_backward(thread: int, failed: bool) -> None:
    global steps_finished
    reached, stepped = [], False
    for one in registry.tracked:
        wrapper, ours = one.wrapper(), len(_in_backward) == 1 or one.step.thread == thread
        if not ours or wrapper is None:
            continue
        if one.hooks.saw_gradients(wrapper) or one.step.awaits_further_backward():
            reached.append((one, wrapper))
    # Wrappers can share parameters.
    shared = len(reached) > 1 and not all(one.step.is_idle() for one, _ in reached)
    for one, wrapper in reached:
        try:
            if failed or (shared and one.step.is_idle()):
                one.after_foreign_backward()
            elif one.after_backward(wrapper, bool(_joins)):
                stepped = True
        except Exception as error:  # the other ranks may be waiting at the next wrapper's check-in
            if not watching_the_wrapper.absorbs(error):
                for other, _ in reached:
                    other.after_foreign_backward()
                raise
    if stepped:
        steps_finished += 1


def _around_join_entry(original: Call, args: Args, kwargs: Kwargs) -> Any:
    _joins.append(args[0])
    return original(*args, **kwargs)


def _around_join_exit(original: Call, args: Args, kwargs: Kwargs) -> Any:
    _joins[:] = [manager for manager in _joins if manager is not args[0]]
    return original(*args, **kwargs)


@contextlib.contextmanager
def _around_join_generator(original: Call, args: Args, kwargs: Kwargs) -> Iterator[None]:
    with original(*args, **kwargs):
        _joins.append(None)
        try:
            yield
        finally:
            _joins.remove(None)
