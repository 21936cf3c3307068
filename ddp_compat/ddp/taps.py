"""These taps on torch turn its calls into events for each ``TrackedDDP``. Patches share them."""

import contextlib
import functools
import gc
import weakref
from threading import get_ident
from typing import TYPE_CHECKING, Any, Dict, Iterator, List, Optional, Tuple

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

from ..core import callsite, imports, versions
from ..core.arguments import Args, Call, Kwargs
from ..core.ledger import Ledger
from ..core.wrapping import hidden_from_warnings
from ..torch_api import autograd, compiler, ddp, groups, modules, streams
from . import optimizers
from .guard import Guard, active_patches, watching_casts

if TYPE_CHECKING:  # the first wrap loads these, which would add 3% to importing an old torch
    from ..core.findings import Finding
    from .peers import Peers
    from .tracked import TrackedDDP

tracked: "Dict[int, TrackedDDP]" = {}  # by the wrapper's id, oldest first on every rank
steps_finished = 0  # by this process, with whichever wrappers

_patch_taps: Optional[Ledger] = None
# These stay for as long as a tracked wrapper lives: its peers count on its check-ins.
_step_taps: Optional[Ledger] = None
_in_backward: List[int] = []  # a thread's id for each backward pass under way
_joins: List[Any] = []
_starting_to_track = Guard("recast", "regraft", "drift")


def use(patch: str, _: Any, ledger: Ledger) -> None:
    """Track wrappers that are made from now on, until the patch's ledger is undone."""
    global _patch_taps, _step_taps
    active_patches[patch] = ledger
    ledger.on_undo(functools.partial(_release, patch))
    if _step_taps is None:
        _step_taps = Ledger()
        _tap_steps(_step_taps)
    if _patch_taps is None:
        _patch_taps = Ledger()
        _tap_wrappers(_patch_taps)
    ledger.rely_on(_patch_taps)
    ledger.rely_on(_step_taps)


recast = functools.partial(use, "recast")
regraft = functools.partial(use, "regraft")
drift = functools.partial(use, "drift")
amp_order = functools.partial(use, "amp-order")  # to know each wrapper's communication hook


def _release(patch: str = "") -> None:
    global _patch_taps, _step_taps
    active_patches.pop(patch, None)
    if _patch_taps is not None and not active_patches:
        _patch_taps.undo()
        _patch_taps = None
    if _step_taps is not None and not active_patches and not tracked:
        _step_taps.undo()
        _step_taps = None


def _tap_wrappers(ledger: Ledger) -> None:
    ledger.wrap(DistributedDataParallel, "__init__", _around_wrap)
    ledger.wrap(DistributedDataParallel, "__setstate__", _around_copy)
    ledger.wrap(DistributedDataParallel, "forward", compiler.unless_compiling(_around_forward))
    ledger.wrap(torch.nn.Module, modules.CAST_METHOD, compiler.unless_compiling(_around_cast))
    ledger.wrap(torch.optim.Optimizer, "__init__", compiler.unless_compiling(_around_new_optimizer))
    groups.remember_store_file(ledger)


def _tap_steps(ledger: Ledger) -> None:
    ledger.wrap(dist.Reducer, ddp.ARMING_METHOD, _around_arming)
    backward = ledger.wrap(torch.autograd, "backward", compiler.unless_compiling(_around_backward))
    compiler.treat_as_original(backward)
    for method in ddp.COMM_HOOK_METHODS:
        if hasattr(DistributedDataParallel, method):
            around = functools.partial(_around_comm_hook, method)
            ledger.wrap(DistributedDataParallel, method, around)
    if hasattr(DistributedDataParallel, ddp.UNHOOKING_METHOD):
        ledger.wrap(DistributedDataParallel, ddp.UNHOOKING_METHOD, _around_unhooking)
    manager = groups.join_manager()
    if manager is not None:
        ledger.wrap(manager, "__enter__", _around_join_entry)
        ledger.wrap(manager, "__exit__", _around_join_exit)
    elif hasattr(DistributedDataParallel, "join"):
        ledger.wrap(DistributedDataParallel, "join", _around_join_generator)


def _hide_from_compiler(dynamo: Any) -> None:
    with contextlib.suppress(Exception):  # traced, this code is slower but still right
        called = autograd, ddp, groups, modules, streams, callsite, versions
        compiler.never_trace(dynamo, __name__.rpartition(".")[0], *(m.__name__ for m in called))


if hasattr(torch, "compile"):
    imports.after_import(compiler.DYNAMO, _hide_from_compiler)


def _new_peers(group: Any) -> "Peers":
    from .peers import Peers

    return Peers(group)


def _new_tracked(wrapper: Any, peers: "Peers", options: Kwargs) -> "TrackedDDP":
    from .snapshot import release_before_collection
    from .tracked import TrackedDDP

    if _step_taps is not None and release_before_collection not in gc.callbacks:
        gc.callbacks.append(release_before_collection)
        _step_taps.on_undo(lambda: gc.callbacks.remove(release_before_collection))
    return TrackedDDP(wrapper, peers, ddp.wrap_broadcast_buffers(wrapper, options))


def _track(wrapper: Any, peers: "Peers", options: Kwargs) -> bool:
    key = id(wrapper)
    _forget(key)
    with _starting_to_track:
        if ddp.reducer_hooks_accumulators(wrapper):
            tracked[key] = _new_tracked(wrapper, peers, options)
            weakref.finalize(wrapper, _forget, key).atexit = False
    return key in tracked


def _forget(key: int) -> None:
    if key in tracked:
        tracked.pop(key).close()
        _release()


def rewrap(wrapper: Any, mistake: "Finding") -> None:
    """Give a wrapper a new reducer, even if it was made while no patch was on."""
    if id(wrapper) in tracked:
        tracked[id(wrapper)].rewrap_after(wrapper, mistake)
    elif ddp.reducer_hooks_accumulators(wrapper):
        with contextlib.closing(
            _new_tracked(wrapper, _new_peers(wrapper.process_group), {})
        ) as one:
            one.rewrap_after(wrapper, mistake)


def _around_wrap(original: Call, args: Args, kwargs: Kwargs) -> None:
    peers = None
    with _starting_to_track:
        group = ddp.group_to_wrap_for(original, args, kwargs)
        if group is not None:
            peers = _new_peers(group)
            peers.before_wrap()
    original(*args, **kwargs)
    if peers is None:
        return
    if not (_track(args[0], peers, kwargs) and active_patches.keys() & {"recast", "drift"}):
        peers.decline_check_ins()
    if id(args[0]) in tracked and kwargs.get("init_sync", True):
        peers.after_collective(tracked[id(args[0])].model.first.device)


def _around_copy(original: Call, args: Args, kwargs: Kwargs) -> None:
    original(*args, **kwargs)
    if id(args[0]) not in tracked:  # else it is being re-wrapped
        with _starting_to_track:
            _track(args[0], _new_peers(args[0].process_group), {})


def _around_unhooking(original: Call, args: Args, kwargs: Kwargs) -> Any:
    _forget(id(args[0]))
    return original(*args, **kwargs)


def _around_comm_hook(method: str, original: Call, args: Args, kwargs: Kwargs) -> Any:
    result = original(*args, **kwargs)
    if id(args[0]) in tracked:
        tracked[id(args[0])].on_comm_hook(ddp.CommHook(method, args[1:], kwargs))
    return result


def _around_new_optimizer(original: Call, args: Args, kwargs: Kwargs) -> None:
    original(*args, **kwargs)
    optimizers.add(args[0])


def _around_cast(original: Call, args: Args, kwargs: Kwargs) -> Any:
    """torch calls this for each layer in turn, children first, whichever module the user cast."""
    layer, owners = args[0], []
    if tracked and "recast" in active_patches:
        with watching_casts:
            before = modules.types_in(layer)
            owners = [one for one in list(tracked.values()) if one.model.includes(layer)]
            for one in owners:
                one.before_cast(one.wrapper(), layer)
    try:
        return original(*args, **kwargs)
    finally:
        with watching_casts:
            for one in owners if owners and modules.types_in(layer) != before else ():
                one.after_cast(layer, before)


def _around_forward(original: Call, args: Args, kwargs: Kwargs) -> Any:
    one = tracked.get(id(args[0]))
    if one is not None and not autograd.in_functional_transform():
        if torch.is_grad_enabled():
            one.before_forward(args[0])
        else:
            one.before_evaluation(args[0], bool(_joins))
    return original(*args, **kwargs)


def _around_arming(original: Call, args: Args, kwargs: Kwargs) -> Any:
    for one in list(tracked.values()):
        if one.reducer_id == id(args[0]) and len(args) == 2:
            if autograd.in_functional_transform():
                break
            outputs = one.on_arming(one.wrapper(), args[1])
            return None if outputs is None else original(args[0], outputs)
    return original(*args, **kwargs)


def _around_backward(original: Call, args: Args, kwargs: Kwargs) -> Any:
    global steps_finished
    thread = get_ident()
    # Checkpointing and the relay run a pass inside another, and on a GPU in another thread.
    if not tracked or thread in _in_backward or (_in_backward and autograd.inside_backward()):
        return original(*args, **kwargs)
    _in_backward.append(thread)
    try:
        result = original(*args, **kwargs)
        reached, stepped = list(_reached_by(thread)), False
        # Wrappers can share parameters.
        shared = len(reached) > 1 and not all(one.step.is_idle() for one, _ in reached)
        for one, wrapper in reached:
            if shared and one.step.is_idle():
                one.after_foreign_backward()
            else:
                stepped |= one.after_backward(wrapper, bool(_joins))
        steps_finished += stepped
        return result
    except BaseException:
        for one, _ in _reached_by(thread):
            one.after_foreign_backward()
        raise
    finally:
        _in_backward.remove(thread)


def _reached_by(thread: int) -> "Iterator[Tuple[TrackedDDP, Any]]":
    for one in list(tracked.values()):
        wrapper, ours = one.wrapper(), len(_in_backward) == 1 or one.step.thread == thread
        reached = wrapper is not None and one.hooks.saw_gradients(wrapper)
        if ours and (reached or one.step.awaits_further_backward()):
            yield one, wrapper


def _around_join_entry(original: Call, args: Args, kwargs: Kwargs) -> Any:
    _joins.append(args[0])
    return original(*args, **kwargs)


def _around_join_exit(original: Call, args: Args, kwargs: Kwargs) -> Any:
    _joins[:] = [manager for manager in _joins if manager is not args[0]]
    return original(*args, **kwargs)


@contextlib.contextmanager
@hidden_from_warnings
def _around_join_generator(original: Call, args: Args, kwargs: Kwargs) -> Iterator[None]:
    with original(*args, **kwargs):
        _joins.append(None)
        try:
            yield
        finally:
            _joins.remove(None)
