"""Has the model changed since the wrap, does it matter, and when is it safe to repair?"""

from typing import Any, List, Optional

from torch import Tensor

from ..torch_api import autograd, ddp
from . import registry
from .inventory import Changes, was_cast
from .replica import Replica

_STEPS_TO_SETTLE = 4


def look(replica: Replica, wrapper: Any) -> None:
    """Set ``replica.changes``, and listen to whatever the next backward pass must be heard on."""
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
        replica.buffer_dtypes = ddp.dtypes_of_sent_buffers(wrapper)
        ddp.restore_delayed_gradients(wrapper)
    if changes is not None:
        replica.hear_all()
        listener.listen_to([entry.parameter for entry in changes.added])
    replica.changes, replica.cast_since_review = changes, False


def cannot_wait(replica: Replica, wrapper: Any, changes: Changes) -> bool:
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
        return bool(changes.added) or replica.static_lacks not in (None, lacking(changes))
    has_new_parameters = changes.added or (changes.removed and changes.has_new_layer)
    if not has_new_parameters or not (all_are_here or wrapper.module.training):
        return False
    # New parameters must be rank 0's before they are used.
    optimized = registry.optimized()
    return bool(changes.removed) or any(id(e.parameter) in optimized for e in changes.added)


def lacking(changes: Optional[Changes]) -> List[str]:
    return [entry.name for entry in changes.dropped()] if changes else []


def is_routine(replica: Replica, wrapper: Any) -> bool:
    """Whether a freeze is sure to show after backward, and nothing else to look like one."""
    unsettled = replica.changes or replica.cast_since_review or replica.listener.relayed
    work_is_due = replica.lays_out_buckets or replica.second_look is not None
    unusual = unsettled or work_is_due or ddp.has_static_graph(wrapper)
    return replica.steps >= _STEPS_TO_SETTLE and not unusual


def matters(replica: Replica, wrapper: Any, changes: Changes, heard: List[Tensor]) -> bool:
    arrived = set(map(id, heard))
    if changes.cast or any(id(entry.parameter) in arrived for entry in changes.added):
        return True
    missed = any(id(entry.parameter) not in arrived for entry in changes.dropped())
    return missed and not ddp.allows_unused(wrapper)
