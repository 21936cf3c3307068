"""Put the taps on torch that patches share, and follow each wrapper from its wrap to its end."""

import contextlib
import functools
import gc
import weakref
from typing import TYPE_CHECKING, Any, Optional

import torch
from torch.nn.parallel import DistributedDataParallel

from ..core import callsite, imports, versions
from ..core.arguments import Args, Call, Kwargs
from ..core.ledger import Ledger
from ..torch_api import autograd, compiler, ddp, groups, modules, streams
from . import optimizers, registry, step_taps
from .guard import active_patches, watching_casts, watching_the_wrapper

if TYPE_CHECKING:  # the first wrap loads these, which would add 3% to importing an old torch
    from ..core.findings import Finding
    from .peers import Peers
    from .tracked import TrackedDDP

_patch_taps: Optional[Ledger] = None
# These stay for as long as a tracked wrapper lives: its peers count on its check-ins.
_lasting_taps: Optional[Ledger] = None


def use(patch: str, _: Any, ledger: Ledger) -> None:
    """Track wrappers that are made from now on, until the patch's ledger is undone."""
    global _patch_taps, _lasting_taps
    active_patches[patch] = ledger
    ledger.on_undo(functools.partial(_release, patch))
    if _lasting_taps is None:
        _lasting_taps = Ledger()
        _tap_live_wrappers(_lasting_taps)
    if _patch_taps is None:
        _patch_taps = Ledger()
        _tap_for_patches(_patch_taps)
    ledger.rely_on(_patch_taps)
    ledger.rely_on(_lasting_taps)


recast = functools.partial(use, "recast")
regraft = functools.partial(use, "regraft")
drift = functools.partial(use, "drift")
amp_order = functools.partial(use, "amp-order")  # to know each wrapper's communication hook


def _release(patch: str = "") -> None:
    global _patch_taps, _lasting_taps
    if active_patches.pop(patch, None) is not None:
        for one in registry.tracked:  # the fast path does not ask which patches are on
            one.leave_fast_path()
    if _patch_taps is not None and not active_patches:
        _patch_taps.undo()
        _patch_taps = None
    if _lasting_taps is not None and not active_patches and not registry.tracked:
        _lasting_taps.undo()
        _lasting_taps = None


def _tap_for_patches(ledger: Ledger) -> None:
    ledger.wrap(DistributedDataParallel, "__init__", _around_wrap)
    ledger.wrap(DistributedDataParallel, "__setstate__", _around_copy)
    step_taps.tap_forward(ledger)
    ledger.wrap(torch.nn.Module, modules.CAST_METHOD, compiler.unless_compiling(_around_cast))
    ledger.wrap(torch.optim.Optimizer, "__init__", compiler.unless_compiling(_around_new_optimizer))
    groups.remember_store_file(ledger)


def _tap_live_wrappers(ledger: Ledger) -> None:
    step_taps.tap_backward(ledger)
    for method in ddp.COMM_HOOK_METHODS:
        if hasattr(DistributedDataParallel, method):
            around = functools.partial(_around_comm_hook, method)
            ledger.wrap(DistributedDataParallel, method, around)
    if hasattr(DistributedDataParallel, ddp.UNHOOKING_METHOD):
        ledger.wrap(DistributedDataParallel, ddp.UNHOOKING_METHOD, _around_unhooking)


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

    if _lasting_taps is not None and release_before_collection not in gc.callbacks:
        gc.callbacks.append(release_before_collection)
        _lasting_taps.on_undo(lambda: gc.callbacks.remove(release_before_collection))
    return TrackedDDP(wrapper, peers, ddp.wrap_broadcast_buffers(wrapper, options))


def _track(wrapper: Any, peers: "Peers", options: Kwargs) -> bool:
    key = id(wrapper)
    _forget(key)
    with watching_the_wrapper:
        if ddp.reducer_hooks_accumulators(wrapper):
            registry.add(key, _new_tracked(wrapper, peers, options))
            weakref.finalize(wrapper, _forget, key).atexit = False
    return key in registry.by_id


def _forget(key: int) -> None:
    if key in registry.by_id:
        with watching_the_wrapper:
            registry.pop(key).close()
        _release()


def rewrap(wrapper: Any, mistake: "Finding") -> None:
    """Give a wrapper a new reducer, even if it was made while no patch was on."""
    if id(wrapper) in registry.by_id:
        registry.by_id[id(wrapper)].rewrap_after(wrapper, mistake)
    elif ddp.reducer_hooks_accumulators(wrapper):
        with contextlib.closing(
            _new_tracked(wrapper, _new_peers(wrapper.process_group), {})
        ) as one:
            one.rewrap_after(wrapper, mistake)


def _around_wrap(original: Call, args: Args, kwargs: Kwargs) -> None:
    peers = None
    with watching_the_wrapper:
        group = ddp.group_to_wrap_for(original, args, kwargs)
        if group is not None:
            peers = _new_peers(group)
            peers.before_wrap()
    original(*args, **kwargs)
    if peers is None:
        return
    with watching_the_wrapper:
        if not (_track(args[0], peers, kwargs) and active_patches.keys() & {"recast", "drift"}):
            peers.decline_check_ins()
        if id(args[0]) in registry.by_id and kwargs.get("init_sync", True):
            peers.after_collective(registry.by_id[id(args[0])].model.first.device)


def _around_copy(original: Call, args: Args, kwargs: Kwargs) -> None:
    original(*args, **kwargs)
    if id(args[0]) not in registry.by_id:  # else it is being re-wrapped
        with watching_the_wrapper:
            _track(args[0], _new_peers(args[0].process_group), {})


def _around_unhooking(original: Call, args: Args, kwargs: Kwargs) -> Any:
    _forget(id(args[0]))
    return original(*args, **kwargs)


def _around_comm_hook(method: str, original: Call, args: Args, kwargs: Kwargs) -> Any:
    result = original(*args, **kwargs)
    if id(args[0]) in registry.by_id:
        with watching_the_wrapper:
            registry.by_id[id(args[0])].on_comm_hook(ddp.CommHook(method, args[1:], kwargs))
    return result


def _around_new_optimizer(original: Call, args: Args, kwargs: Kwargs) -> None:
    original(*args, **kwargs)
    with watching_the_wrapper:
        optimizers.add(args[0])


def _around_cast(original: Call, args: Args, kwargs: Kwargs) -> Any:
    """torch calls this for each layer in turn, children first, whichever module the user cast."""
    layer, owners = args[0], []
    if registry.tracked and "recast" in active_patches:
        with watching_casts:
            before = modules.types_in(layer)
            owners = [one for one in registry.tracked if one.model.includes(layer)]
            for one in owners:
                one.before_cast(one.wrapper(), layer)
    try:
        return original(*args, **kwargs)
    finally:
        with watching_casts:
            for one in owners if owners and modules.types_in(layer) != before else ():
                one.after_cast(layer, before)
