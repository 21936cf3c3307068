"""The taps on torch through which wrappers are followed. Several patches share them."""

import contextlib
import functools
import gc
import threading
import weakref
from typing import TYPE_CHECKING, Any, Callable, Dict, Iterator, List, Optional, Tuple

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

from ..core import imports, messages
from ..core.ledger import Ledger
from ..torch_api import autograd, compiler, ddp, groups, modules
from . import outline, registry
from .peers import Peers

if TYPE_CHECKING:  # the first wrap loads these, which would add 3% to importing an old torch
    from . import casts, step
    from .replica import Replica

Call = Callable[..., Any]
Args = Tuple[Any, ...]
Kwargs = Dict[str, Any]

_patch_taps: Optional[Ledger] = None
# These stay for as long as a tracked wrapper lives: its peers count on its check-ins.
_step_taps: Optional[Ledger] = None
_in_backward: List[int] = []  # a thread's id for each backward pass under way
_joins: List[Any] = []


def use(patch: str, ledger: Ledger) -> None:
    """Track wrappers made from now on, until ``ledger`` is undone."""
    global _patch_taps, _step_taps
    registry.patches.add(patch)
    ledger.on_undo(functools.partial(_release, patch))
    if _step_taps is None:
        _step_taps = Ledger()
        _tap_steps(_step_taps)
    if _patch_taps is None:
        _patch_taps = Ledger()
        _tap_wrappers(_patch_taps)
    ledger.rely_on(_patch_taps)
    ledger.rely_on(_step_taps)


recast, regraft, drift, amp_order = (
    (lambda torch, ledger, patch=patch: use(patch, ledger))
    for patch in ("recast", "regraft", "drift", "amp-order")
)


def rewrap(wrapper: Any, finding: Any) -> None:
    from . import explain, repair

    with replica_for(wrapper) as replica:
        if replica is not None:
            mistake = explain.Mistake(finding.patch, finding.cause, finding.fix)
            repair.meet_and_rewrap(replica, wrapper, mistake)


def _release(patch: Optional[str] = None) -> None:
    global _patch_taps, _step_taps
    registry.patches.discard(patch)
    if _patch_taps is not None and not registry.patches:
        _patch_taps.undo()
        _patch_taps = None
    if _step_taps is not None and not registry.patches and not registry.replicas:
        _step_taps.undo()
        _step_taps = None


def _tap_wrappers(ledger: Ledger) -> None:
    ledger.wrap(DistributedDataParallel, "__init__", _around_wrap)
    ledger.wrap(DistributedDataParallel, "__setstate__", _around_copy)
    ledger.wrap(DistributedDataParallel, "forward", _around_forward)
    ledger.wrap(
        torch.nn.Module,
        modules.CAST_METHOD,
        compiler.unless_compiling(_around_cast),
    )
    ledger.wrap(torch.optim.Optimizer, "__init__", _around_new_optimizer)


def _tap_steps(ledger: Ledger) -> None:
    ledger.wrap(dist.Reducer, ddp.ARMING_METHOD, _around_arming)
    compiler.treat_as_original(ledger.wrap(torch.autograd, "backward", _around_backward))
    gc.callbacks.append(outline.let_go_for_collection)
    ledger.on_undo(lambda: gc.callbacks.remove(outline.let_go_for_collection))
    for method in ddp.COMM_HOOK_METHODS:
        if hasattr(DistributedDataParallel, method):
            around = functools.partial(_around_comm_hook, method)
            ledger.wrap(DistributedDataParallel, method, around)
    manager = groups.join_manager()
    if manager is not None:
        ledger.wrap(manager, "__enter__", _around_join_entry)
        ledger.wrap(manager, "__exit__", _around_join_exit)
    elif hasattr(DistributedDataParallel, "join"):
        ledger.wrap(DistributedDataParallel, "join", _around_join_generator)


def _hide_from_compiler(dynamo: Any) -> None:
    with contextlib.suppress(Exception):  # traced, this code is slower but still right
        internals = [module.__name__ for module in (autograd, ddp, groups, modules)]
        compiler.never_trace(dynamo, "ddp_compat.ddp", *internals)


if hasattr(torch, "compile"):
    imports.after_import(compiler.DYNAMO, _hide_from_compiler)


def _new_replica(wrapper: Any, peers: Peers, options: Kwargs) -> "Replica":
    global casts, step
    from . import casts, step
    from .replica import Replica

    return Replica(wrapper, peers, ddp.wrap_broadcast_buffers(wrapper, options))


def _track(wrapper: Any, peers: Peers, options: Kwargs) -> None:
    key = id(wrapper)
    _forget(key)
    if ddp.listens_on_accumulators(wrapper):
        registry.replicas[key] = _new_replica(wrapper, peers, options)
        weakref.finalize(wrapper, _forget, key).atexit = False


def _forget(key: int) -> None:
    replica = registry.replicas.pop(key, None)
    if replica is not None:
        replica.close()
        _release()


@contextlib.contextmanager
def _contained() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        messages.log_once("recast", f"This wrapper cannot be tracked, and is left alone: {error!r}")


def _around_wrap(original: Call, args: Args, kwargs: Kwargs) -> Any:
    peers = None
    with _contained():
        group = ddp.group_to_wrap_for(original, args, kwargs)
        if group is not None:
            # Before the constructor's collectives, so that they show who has enrolled.
            peers = Peers(group)
            peers.enrol("wrap", checks_in=bool(registry.patches & {"recast", "drift"}))
    original(*args, **kwargs)
    if peers is not None:
        with _contained():
            peers.look_for_everyone()
            _track(args[0], peers, kwargs)


def _around_copy(original: Call, args: Args, kwargs: Kwargs) -> Any:
    original(*args, **kwargs)
    if registry.replica_of(args[0]) is None:  # else it is being re-wrapped
        with _contained():
            _track(args[0], Peers(args[0].process_group), {})


@contextlib.contextmanager
def replica_for(wrapper: Any) -> Iterator[Optional["Replica"]]:
    """The wrapper's replica, or a passing one if it was made while no patch was on."""
    replica = registry.replica_of(wrapper)
    if replica is not None or not ddp.listens_on_accumulators(wrapper):
        yield replica
        return
    replica = _new_replica(wrapper, Peers(wrapper.process_group), {})
    replica.comm_hook = ddp.recorded_comm_hook(wrapper)
    with contextlib.closing(replica):
        yield replica


def _around_cast(original: Call, args: Args, kwargs: Kwargs) -> Any:
    if not registry.replicas:
        return original(*args, **kwargs)
    return casts.around_cast(original, args, kwargs)


def _around_comm_hook(method: str, original: Call, args: Args, kwargs: Kwargs) -> Any:
    result = original(*args, **kwargs)
    replica = registry.replica_of(args[0])
    if replica is not None:
        replica.comm_hook = ddp.CommHook(method, args[1:], kwargs)
    return result


def _around_new_optimizer(original: Call, args: Args, kwargs: Kwargs) -> Any:
    original(*args, **kwargs)
    registry.add_optimizer(args[0])


def _around_forward(original: Call, args: Args, kwargs: Kwargs) -> Any:
    replica = registry.replicas.get(id(args[0]))
    if replica is not None and torch.is_grad_enabled():
        step.before_forward(replica, args[0])
    elif replica is not None and replica.cast_since_review and not _joins:
        step.before_evaluation(replica, args[0])
    return original(*args, **kwargs)


def _around_arming(original: Call, args: Args, kwargs: Kwargs) -> Any:
    replica = registry.replica_with(args[0])
    if replica is None or len(args) != 2:
        return original(*args, **kwargs)
    outputs = step.on_arming(replica, replica.wrapper(), args[1])
    return None if outputs is None else original(args[0], outputs)


def _around_backward(original: Call, args: Args, kwargs: Kwargs) -> Any:
    thread = threading.get_ident()
    if thread in _in_backward:  # checkpointing, or the relay
        return original(*args, **kwargs)
    _in_backward.append(thread)
    try:
        result = original(*args, **kwargs)
    except BaseException:
        _end_backward(thread, succeeded=False)
        raise
    if not _joins and len(_in_backward) == 1 and False:
        _in_backward.remove(thread)
    else:
        _end_backward(thread, succeeded=True)
    return result


def _end_backward(thread: int, succeeded: bool) -> None:
    stepped = False
    try:
        for replica in list(registry.replicas.values()):
            # On a GPU, a nested pass runs in another thread than the pass around it.
            ours = replica.thread == thread or len(_in_backward) == 1
            if ours and (replica.listener.heard or replica.mid_reduction):
                wrapper, heard = replica.wrapper(), replica.listener.take_heard()
                if succeeded and wrapper is not None:
                    stepped |= step.after_backward(replica, wrapper, heard, bool(_joins))
    finally:
        _in_backward.remove(thread)
    registry.steps_finished += stepped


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
