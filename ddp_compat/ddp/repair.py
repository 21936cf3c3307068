"""Re-wrapping in place: the wrapper stays the same object and gets a new reducer."""

from typing import Any, List, Optional

import torch
from torch import Tensor

from ..core import messages
from ..torch_api import autograd, ddp
from . import explain, registry
from .inventory import Changes
from .peers import checksum
from .replica import Replica


def device_of(wrapper: Any) -> torch.device:
    device: torch.device = next(wrapper.module.parameters()).device
    return device


def _same_everywhere(replica: Replica, wrapper: Any, description: Any) -> bool:
    (checksums,) = replica.peers.exchange([checksum(description)], device_of(wrapper))
    return len(set(checksums)) == 1


def _layout(replica: Replica, wrapper: Any, trained: List[Tensor]) -> List[Any]:
    chosen = set(map(id, trained))
    tensors = replica.shared_tensors(wrapper)
    return [(*t.shape, t.dtype, t.device.type, id(t) in chosen) for t in tensors]


def models_match(replica: Replica, wrapper: Any, trained: List[Tensor]) -> bool:
    """A collective. A broadcast between models that are laid out differently would abort."""
    return _same_everywhere(replica, wrapper, _layout(replica, wrapper, trained))


def rebroadcast_optimizer_state(replica: Replica, wrapper: Any) -> None:
    """Weight decay carries a difference in the weights into the momentum, and back out again."""
    states = [
        ((entry.name, key, value.shape, value.dtype), value)
        for optimizer in registry.optimizers()
        for entry in replica.inventory.trained.values()
        for key, value in dict(optimizer.state.get(entry.parameter, {})).items()
        if isinstance(value, Tensor) and value.device == entry.device and not value.is_sparse
    ]
    # They do not match under a sharded optimizer, which keeps the ranks equal by itself.
    if _same_everywhere(replica, wrapper, [layout for layout, _ in states]) and states:
        ddp.broadcast_from_rank_0(wrapper, [value for _, value in states])


def rebroadcast(replica: Replica, wrapper: Any) -> None:
    ddp.broadcast_from_rank_0(wrapper, replica.shared_tensors(wrapper))
    replica.agreed_at = replica.steps
    replica.frozen_digests.clear()
    replica.drop_second_look()


def rewrap(replica: Replica, wrapper: Any, trained: List[Tensor]) -> None:
    """A collective, for ranks that agree."""
    rebroadcast(replica, wrapper)
    chosen = set(map(id, trained))
    autograd.forget_accumulators(p for p in replica.inventory.parameters() if id(p) not in chosen)
    replica.listener.close()
    ddp.replace_reducer(wrapper, trained, replica.comm_hook)
    replica.bind(wrapper, trained)
    replica.lays_out_buckets = True


def _to_train(replica: Replica, wrapper: Any, changes: Optional[Changes]) -> List[Tensor]:
    before = replica.inventory.trained
    wanted = [parameter for _, parameter in ddp.named_parameters(wrapper)]
    if changes is not None:
        added = {id(entry.parameter) for entry in changes.added}
        wanted = [p for p in wanted if id(p) in before or id(p) in added]
    # Where unused parameters are allowed, keeping the frozen ones saves a re-wrap when they thaw.
    kept = before if wrapper.find_unused_parameters else ()
    return [parameter for parameter in wanted if parameter.requires_grad or id(parameter) in kept]


def meet_and_compare(replica: Replica, wrapper: Any, mistake: explain.Mistake, layout: Any) -> None:
    """For a change that every rank ought to have made, though none knows yet that they have."""

    def overdue(absent: List[int]) -> None:
        messages.log_once(
            mistake.patch,
            f"{mistake.what} That takes every rank, but {messages.ranks_text(absent)}"
            " did not come: only some ranks made the change, or the others are slow or run"
            f" without ddp_compat. Still waiting. {mistake.fix}",
        )

    replica.peers.meet(mistake.what, overdue)
    if not _same_everywhere(replica, wrapper, layout):
        accounts = " ".join(replica.peers.brought_to_meeting()) or mistake.what
        problem = f"The ranks changed the model in different ways. {accounts} {mistake.fix}"
        raise RuntimeError(messages.tagged(mistake.patch, problem))


def meet_and_rewrap(
    replica: Replica, wrapper: Any, mistake: explain.Mistake, changes: Optional[Changes] = None
) -> None:
    trained = _to_train(replica, wrapper, changes)
    meet_and_compare(replica, wrapper, mistake, _layout(replica, wrapper, trained))
    rewrap(replica, wrapper, trained)


def before_forward(replica: Replica, wrapper: Any, changes: Changes) -> None:
    mistake = explain.of_changes(replica, changes)
    explain.raise_if_strict(mistake.patch, str(mistake))
    if replica.peers.topic is None:
        replica.peers.enrol("copy", checks_in=True)
    meet_and_rewrap(replica, wrapper, mistake, changes)
    messages.log_once(mistake.patch, f"{mistake} It has been wrapped afresh, in place.")
    _warn_of_stale_optimizer(replica, changes)


def after_backward(replica: Replica, wrapper: Any, changes: Changes, heard: List[Tensor]) -> None:
    """Re-wrap, then have the new reducer average the gradients that the old one missed."""
    averaged = _wind_up_old_reducer(replica, wrapper, changes, heard) and not changes.added
    before_forward(replica, wrapper, changes)
    if averaged:
        return
    trained = replica.inventory.trained
    ready = {id(p): p for p in heard if id(p) in trained}
    if wrapper.find_unused_parameters:  # these may have been used only under no_sync
        ready.update({id(p): p for p in replica.inventory.parameters() if p.grad is not None})
    parameters = list(ready.values())
    replica.reviewed = True
    ddp.arm(wrapper, replica.listener.handles(parameters))
    replica.listener.fire(parameters)
    replica.listener.take_heard()
    replica.armed = False


def _wind_up_old_reducer(
    replica: Replica, wrapper: Any, changes: Changes, heard: List[Tensor]
) -> bool:
    """A reducer left half-way is harmless, unless it works in .grad itself or through a hook."""
    arrived = set(map(id, heard))
    missing = [e.parameter for e in changes.dropped() if id(e.parameter) not in arrived]
    in_the_way = ddp.gradients_are_views(wrapper) or replica.comm_hook is not None
    if not (in_the_way and missing and replica.armed) or ddp.allows_unused(wrapper):
        return False
    saved = [None if p.grad is None else p.grad.clone() for p in missing]
    replica.listener.fire(missing)
    for parameter, gradient in zip(missing, saved):
        parameter.grad = gradient
    return True


def _warn_of_stale_optimizer(replica: Replica, changes: Changes) -> None:
    optimized = registry.optimized()
    stale = [entry for entry in changes.removed if id(entry.parameter) in optimized]
    untrained = [entry for entry in changes.added if id(entry.parameter) not in optimized]
    if stale and untrained:
        messages.log_once(
            "regraft",
            f"On rank {replica.peers.rank}, an optimizer still holds the replaced"
            f" {explain.names(stale)}, and none holds the new {explain.names(untrained)}, which"
            " will not be trained. Make the optimizer after the change.",
        )
