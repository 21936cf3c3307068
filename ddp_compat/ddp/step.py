"""What happens on each training step: before forward, as the reducer is armed, after backward."""

import threading
from typing import Any, List, Optional

from torch import Tensor

from ..torch_api import ddp
from . import bypass, checkin, explain, repair, review
from .replica import Replica


def before_forward(replica: Replica, wrapper: Any) -> None:
    """Of a pass that records gradients."""
    replica.bypasses, replica.ran_backward = 0, False
    replica.thread, replica.glanced = threading.get_ident(), False
    if replica.second_look is not None:
        replica.second_look.digests()
    review.look(replica, wrapper)
    if replica.changes is not None and review.cannot_wait(replica, wrapper, replica.changes):
        repair.before_forward(replica, wrapper, replica.changes)
    if replica.armed and not (replica.changes and replica.changes.cast):
        replica.owed = replica.changes  # an earlier pass armed it, so even no_sync will reduce
    replica.reviewed = True


def before_evaluation(replica: Replica, wrapper: Any) -> None:
    """After a cast. A broadcast of buffers whose dtypes differ between ranks would abort."""
    dtypes = ddp.dtypes_of_sent_buffers(wrapper)
    # Before a step, some ranks may not know yet who has enrolled, and would answer differently.
    all_come = replica.shared_steps > 0 and replica.peers.all_known_to_check_in()
    if all_come and ddp.forward_communicates(wrapper) and dtypes != replica.buffer_dtypes:
        repair.meet_and_compare(replica, wrapper, explain.of_buffers(replica, dtypes), dtypes)


def on_arming(replica: Replica, wrapper: Any, outputs: List[Tensor]) -> Optional[List[Tensor]]:
    """Returns the outputs to arm the reducer with, or None to leave it unarmed."""
    if not replica.reviewed:  # a subclass with a forward pass of its own
        replica.bypasses, replica.thread, replica.glanced = 0, threading.get_ident(), False
        review.look(replica, wrapper)
    replica.reviewed = False
    replica.owed = replica.changes
    if replica.owed is not None and replica.owed.cast:
        return None
    replica.armed = True
    if replica.static_lacks is None:
        replica.static_lacks = review.lacking(replica.changes)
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
    if owed is not None and review.matters(replica, wrapper, owed, heard):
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
    review.look(replica, wrapper)
    replica.owed = replica.changes
    if replica.owed is None:
        replica.can_be_routine = False
        return heard
    arrived = ddp.in_order_of_arrival(wrapper, replica.inventory.parameters())
    return [parameter for parameter in arrived if parameter.requires_grad]


def _finish_step(replica: Replica, wrapper: Any, shared: bool) -> bool:
    if shared and replica.peers.topic is None:  # a copy: until now, it may have been one rank's
        replica.peers.enrol("copy", checks_in=True)
        shared = False
    scheduled = checkin.next_due(replica.shared_steps) == replica.shared_steps + 1
    due = shared and (scheduled or replica.second_look is not None)
    if due or replica.lays_out_buckets:
        replica.mid_reduction = not ddp.reduction_is_complete(wrapper)
        if replica.mid_reduction:
            replica.can_be_routine = False
            return False
        if shared and replica.lays_out_buckets:
            ddp.finish_bucket_layout(wrapper)
    replica.armed = replica.mid_reduction = replica.lays_out_buckets = False
    replica.steps += 1
    replica.shared_steps += shared
    if due:
        checkin.run(replica, wrapper)
    if shared:
        replica.counts_until = checkin.next_due(replica.shared_steps) - 1
    if not replica.routine and replica.can_be_routine:
        replica.routine = review.is_routine(replica, wrapper)
    return True


def _communicated(replica: Replica) -> bool:
    """A communication hook may skip the other ranks, which are then free to be anywhere."""
    if replica.comm_hook is None or replica.collectives_before is None or replica.peers.size == 1:
        return True
    communicated = replica.peers.collectives_issued() != replica.collectives_before
    replica.watches_drift &= communicated
    return communicated
