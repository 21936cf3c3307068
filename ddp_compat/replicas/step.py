"""What happens on each training step: before forward, as the reducer is armed, after backward."""

import threading
from typing import Any, List, Optional

from torch import Tensor

from ..internals import autograd, ddp
from . import bypass, checkin, registry, repair
from .inventory import Changes, was_cast
from .replica import Replica

_STEPS_TO_SETTLE = 4


def before_forward(replica: Replica, wrapper: Any) -> None:
    """Of a pass that records gradients."""
    replica.bypasses, replica.ran_backward = 0, False
    replica.thread = threading.get_ident()
    replica.glanced = replica.routine and not replica.armed and replica.inventory.looks_unchanged()
    if not replica.glanced:
        _review(replica, wrapper)
        if replica.changes is not None and _cannot_wait(replica, wrapper, replica.changes):
            repair.before_forward(replica, wrapper, replica.changes)
    replica.reviewed = True


def _review(replica: Replica, wrapper: Any) -> None:
    replica.routine = False
    if not replica.hears_all and ddp.allows_unused(wrapper):
        replica.hear_all()  # the option can be set after the wrap
    if not registry.patches:
        replica.changes = None
        return
    if not replica.cast_since_review and "recast" in registry.patches:
        _look_for_unseen_cast(replica)
    changes = _ours_to_repair(replica, wrapper, replica.inventory.changes(wrapper))
    if replica.cast_since_review or changes is not replica.changes:
        _listen_for(replica, wrapper, changes)


def _look_for_unseen_cast(replica: Replica) -> None:
    """One made by assigning to ``.data``, as apex's helpers do. The first parameter must tell."""
    first = replica.inventory.first
    if replica.changes is not None and replica.changes.cast:
        return
    suspect = replica.armed or replica.steps == 0 or was_cast(first)
    if suspect and first.parameter.requires_grad:
        accumulator = autograd.accumulator_of(first.parameter)
        if accumulator is not None and not replica.listener.is_hooked(first.parameter, accumulator):
            replica.inventory.note_cast(beyond_relay=True)


def _ours_to_repair(
    replica: Replica, wrapper: Any, changes: Optional[Changes]
) -> Optional[Changes]:
    if changes is None or ("recast" if changes.cast else "regraft") not in registry.patches:
        return None
    if not changes.added or changes.removed or changes.has_new_layer:
        return changes
    # A blanket requires_grad = True thaws parameters that nothing will ever update.
    optimized = registry.optimized()
    updated_by_hand = optimized.isdisjoint(replica.inventory.trained)
    if updated_by_hand or any(id(entry.parameter) in optimized for entry in changes.added):
        return changes
    still_matters = changes.cast or (changes.frozen and not wrapper.find_unused_parameters)
    return changes._replace(added=[]) if still_matters else None


def _listen_for(replica: Replica, wrapper: Any, changes: Optional[Changes]) -> None:
    listener = replica.listener
    if replica.changes is not None:
        listener.stop_listening_to(id(entry.parameter) for entry in replica.changes.added)
    if changes is not None and changes.cast:
        listener.relayed.clear()
    elif replica.cast_since_review:
        listener.relay(replica.inventory.parameters())
        ddp.refresh_buffer_list(wrapper)
        ddp.restore_delayed_gradients(wrapper)
    if changes is not None:
        replica.hear_all()
        listener.listen_to([entry.parameter for entry in changes.added])
    replica.changes, replica.cast_since_review = changes, False


def _cannot_wait(replica: Replica, wrapper: Any, changes: Changes) -> bool:
    """Whether to repair before the forward pass, which stakes a hang on every rank coming.

    Otherwise the repair waits for a backward pass to show that this is training and that the
    change matters: one rank may be evaluating alone, or a layer be frozen for a moment.
    """
    all_are_here = ddp.forward_communicates(wrapper)
    if changes.cast:
        moved = any(entry.parameter.device != entry.device for entry in changes.cast)
        return all_are_here or moved or ddp.has_static_graph(wrapper)
    if ddp.has_static_graph(wrapper):
        # It may lack parameters, provided that it has lacked the same ones from its first step.
        return bool(changes.added) or replica.static_lacks not in (None, _lacking(changes))
    if not changes.added or not (all_are_here or wrapper.module.training):
        return False
    # New parameters must be rank 0's before they are used.
    optimized = registry.optimized()
    return bool(changes.removed) or any(id(e.parameter) in optimized for e in changes.added)


def _lacking(changes: Optional[Changes]) -> List[str]:
    return [entry.name for entry in changes.dropped()] if changes else []


def on_arming(replica: Replica, wrapper: Any, outputs: List[Tensor]) -> Optional[List[Tensor]]:
    """Returns the outputs to arm the reducer with, or None to leave it unarmed."""
    if not replica.reviewed:  # a subclass with a forward pass of its own
        replica.bypasses, replica.thread, replica.glanced = 0, threading.get_ident(), False
        _review(replica, wrapper)
    replica.reviewed = False
    replica.owed = replica.changes
    if replica.owed is not None and replica.owed.cast:
        return None
    replica.armed = True
    if replica.static_lacks is None:
        replica.static_lacks = _lacking(replica.changes)
    if replica.comm_hook is not None:
        replica.collectives_before = replica.peers.collectives_issued()
    if outputs and replica.listener.relayed:
        return list(outputs) + replica.listener.handles_behind(outputs)
    return outputs


def after_backward(replica: Replica, wrapper: Any, heard: List[Tensor], under_join: bool) -> bool:
    """Of a pass that reached this model. Returns whether it finished a step."""
    if replica.glanced and replica.armed and not ddp.reduction_is_complete(wrapper):
        heard = _look_for_freeze(replica, wrapper, heard)
    owed, replica.owed = replica.owed, None
    bypassed, replica.ran_backward = replica.ran_backward, True
    if owed is not None and _matters(replica, wrapper, owed, heard):
        repair.after_backward(replica, wrapper, owed, heard)
    elif not replica.armed:
        if bypassed:
            bypass.note_backward(replica, wrapper)
        return False
    elif replica.listener.relayed and replica.cast_line:
        checkin.report_round_trip(replica)
    return _finish_step(replica, wrapper, shared=not under_join and _communicated(replica))


def _look_for_freeze(replica: Replica, wrapper: Any, heard: List[Tensor]) -> List[Tensor]:
    """What a glance cannot see shows now, as a reducer left waiting. Returns what did arrive."""
    replica.glanced = False
    _review(replica, wrapper)
    replica.owed = replica.changes
    if replica.owed is None:
        replica.splits_backward = True
        return heard
    arrived = ddp.in_order_of_arrival(wrapper, replica.inventory.parameters())
    return [parameter for parameter in arrived if parameter.requires_grad]


def _finish_step(replica: Replica, wrapper: Any, shared: bool) -> bool:
    if shared and replica.peers.topic is None:  # a copy: until now, it may have been one rank's
        replica.peers.enrol("copy", checks_in=True)
        shared = False
    due = shared and checkin.is_due(replica.shared_steps + 1)
    if due or replica.lays_out_buckets:
        replica.mid_reduction = not ddp.reduction_is_complete(wrapper)
        if replica.mid_reduction:
            replica.splits_backward = True
            return False
        if shared and replica.lays_out_buckets:
            ddp.finish_bucket_layout(wrapper)
    replica.armed = replica.mid_reduction = replica.lays_out_buckets = False
    replica.steps += 1
    replica.shared_steps += shared
    if due:
        checkin.run(replica, wrapper)
    if not replica.routine:
        replica.routine = _is_routine(replica, wrapper)
    return True


def _is_routine(replica: Replica, wrapper: Any) -> bool:
    """Whether a freeze is sure to show after backward, and nothing else to look like one."""
    unsettled = replica.changes or replica.cast_since_review or replica.listener.relayed
    unusual = unsettled or replica.splits_backward or ddp.has_static_graph(wrapper)
    return replica.steps >= _STEPS_TO_SETTLE and not unusual and ddp.reducer_can_be_asked(wrapper)


def _matters(replica: Replica, wrapper: Any, changes: Changes, heard: List[Tensor]) -> bool:
    arrived = set(map(id, heard))
    if changes.cast or any(id(entry.parameter) in arrived for entry in changes.added):
        return True
    missed = any(id(entry.parameter) not in arrived for entry in changes.dropped())
    return missed and not ddp.allows_unused(wrapper)


def _communicated(replica: Replica) -> bool:
    """A communication hook may skip the other ranks, which are then free to be anywhere."""
    if replica.comm_hook is None or replica.collectives_before is None or replica.peers.size == 1:
        return True
    communicated = replica.peers.collectives_issued() != replica.collectives_before
    replica.watches_drift &= communicated
    return communicated
