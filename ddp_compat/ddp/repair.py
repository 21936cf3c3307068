"""These are the steps of a repair. Each needs every rank, and raises if it fails half-way."""

from typing import Any, List, Sequence

import torch
from torch import Tensor

from ..core import findings, settings
from ..core.findings import EXPLAINED, WARNED, Finding
from ..torch_api import ddp
from . import mistakes, optimizers
from .changes import Changes
from .gradient_hooks import GradientHooks
from .peers import NO_STORE, Peers, checksum


def layout_of(tensors: Sequence[Tensor], trained: Sequence[Tensor]) -> List[Any]:
    """Return what must be the same on every rank. A broadcast would abort otherwise."""
    chosen = set(map(id, trained))
    return [(*t.shape, t.dtype, t.device.type, id(t) in chosen) for t in tensors]


def agree(peers: Peers, mistake: Finding, layout: Any, device: torch.device, broken: bool) -> bool:
    """Meet the other ranks; return whether all came, with the same layout.

    ``broken`` says that stock torch would crash or stop syncing. The wait is then longer, and a
    different layout is an error. Otherwise the change may be a method, and is left alone.
    """

    def still_waiting(absent: str) -> None:
        findings.deliver(mistakes.of_absence(mistake, absent, EXPLAINED, "Still waiting."))

    seconds = settings.wait_seconds(settings.TRAINING_WAIT if broken else settings.START_WAIT)
    absent = peers.meet(seconds, still_waiting)
    if absent is NO_STORE and not broken:
        return False
    if absent not in (None, NO_STORE):  # without a store, the collective is the meeting
        then = "The job goes on as it would without ddp_compat."
        outcome = WARNED if broken else EXPLAINED
        findings.deliver(mistakes.of_absence(mistake, str(absent), outcome, then))
        return False
    layouts, any_broken = peers.exchange([checksum(layout), broken], device)
    if len(set(layouts)) > 1 and any(any_broken):
        accounts = peers.share(
            {"account": f"{mistake.file}:{mistake.line}: {mistake.cause}"}, device
        )
        raise findings.as_error(mistakes.of_disagreement(mistake, peers.ranks, accounts))
    return len(set(layouts)) == 1


def broadcast_optimizer_state(wrapper: Any, peers: Peers, parameters: Sequence[Tensor]) -> None:
    """Give every rank rank 0's momentum and the like, for parameters that were trained apart."""
    states = [
        ((at, key, value.shape, value.dtype), value)
        for optimizer in optimizers.live()
        for at, parameter in enumerate(parameters)
        for key, value in dict(optimizer.state.get(parameter, {})).items()
        if isinstance(value, Tensor) and not value.is_sparse
    ]
    # They do not match under a sharded optimizer, which keeps the ranks equal by itself.
    if peers.all_agree([layout for layout, _ in states], parameters[0].device) and states:
        ddp.broadcast_from_rank_0(wrapper, [value for _, value in states])


def complete_old_reduction(
    wrapper: Any, hooks: GradientHooks, changes: Changes, fired: List[Tensor]
) -> bool:
    """Fire the parameters for which the reducer still waits; return whether there were any."""
    arrived = set(map(id, fired))
    missing = [entry.parameter for entry in changes.dropped() if id(entry.parameter) not in arrived]
    if not missing or ddp.allows_unused(wrapper):
        return False
    saved = [None if parameter.grad is None else parameter.grad.clone() for parameter in missing]
    hooks.fire(missing)
    for parameter, gradient in zip(missing, saved):
        parameter.grad = gradient
    return True


def average_gradients(
    wrapper: Any, hooks: GradientHooks, trained: List[Tensor], fired: List[Tensor]
) -> None:
    """Have a new reducer average the gradients of a backward pass that is already over."""
    chosen = set(map(id, trained))
    ready = {id(parameter): parameter for parameter in fired if id(parameter) in chosen}
    if wrapper.find_unused_parameters:  # these may have been used only under no_sync
        ready.update({id(p): p for p in trained if p.grad is not None})
    parameters = list(ready.values())
    ddp.arm_untapped(wrapper, hooks.handles(parameters))
    hooks.fire(parameters)


def warn_of_stale_optimizer(changes: Changes) -> None:
    """Say so if an optimizer holds replaced parameters, and none holds their replacements."""
    held = optimizers.ids_held()
    stale = [entry for entry in changes.removed if id(entry.parameter) in held]
    untrained = [entry for entry in changes.added if id(entry.parameter) not in held]
    if stale and untrained:
        findings.deliver(mistakes.of_stale_optimizer(stale, untrained))
