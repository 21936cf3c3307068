"""A ``TrackedDDP`` takes the events of one wrapper, asks its parts, and decides what to do."""

import weakref
from typing import Any, List, Optional

from torch import Tensor, nn

from ..core import settings
from ..core.findings import Finding, deliver
from ..torch_api import autograd, ddp, groups, modules, streams
from . import checkin, drift_causes, mistakes, repair
from .bypass import BypassDetector
from .cast_log import CastLog
from .changes import Changes, ids
from .drift import DriftDetector
from .gradient_hooks import GradientHooks
from .guard import (
    active_patches,
    model_is_watched,
    unguarded,
    watching_for_drift,
    watching_the_model,
)
from .model_watcher import ModelWatcher
from .peers import Peers, checksum
from .step_state import ARMED, StepState


class TrackedDDP:
    """Nothing of this is stored on the wrapper, so that no checkpoint can contain it."""

    def __init__(self, wrapper: Any, peers: Peers, sends_buffers: bool) -> None:
        self.wrapper = weakref.ref(wrapper)
        self.peers = peers
        self.step = StepState()
        self.model = ModelWatcher(wrapper)
        self.hooks = GradientHooks()
        self.drift = DriftDetector()
        self.bypass = BypassDetector()
        self.comm_hook = ddp.recorded_comm_hook(wrapper)
        self.unshared_change: Optional[Finding] = None  # one to whose repair not every rank came
        self.stream = streams.current(self.model.first.device)  # of training, at the last check-in
        self._sends_buffers = sends_buffers
        self._collectives_at_arming: Optional[int] = None
        self._follow_reducer(wrapper, is_replacement=False)

    def _follow_reducer(self, wrapper: Any, is_replacement: bool) -> None:
        self.reducer_id = id(wrapper.reducer)
        self._casts = CastLog(ddp.dtypes_of_sent_buffers(wrapper))
        self._changes: Optional[Changes] = None  # as of the latest review
        self._pending_repair: Optional[Changes] = None  # if the next backward pass shows the need
        self._frozen_at_first_step: Optional[List[int]] = None
        self._buckets_unsettled = is_replacement
        self._fast_steps = 0  # for so many steps nothing is pending, and no check-in is due
        self.step.disarm()
        self.drift.start_from(self.model.untrained, self.step.steps)
        self.hooks.hook([self.model.first.parameter])

    def close(self) -> None:
        """Remove every hook and tap of this wrapper's."""
        self.hooks.clear()
        self.bypass.reset_count()
        self.drift.cancel_recheck()

    def leave_fast_path(self) -> None:
        """Take the next events in full. The end of a step decides when to return."""
        self._fast_steps = 0

    # Events, in the order of a step.

    def on_comm_hook(self, hook: ddp.CommHook) -> None:
        """Remember a communication hook, which a new reducer must be given too."""
        self.comm_hook = hook

    def before_cast(self, wrapper: Any, layer: nn.Module) -> None:
        """Keep what a cast of this layer would cut the reducer off from."""
        parameters = modules.own_parameters(layer)
        self.hooks.keep_handles([p for p in parameters if id(p) in self.model.trained])
        ddp.detach_gradient_views(wrapper, parameters)

    def after_cast(self, layer: nn.Module, before: modules.Types) -> None:
        """Record a cast that changed this layer's own tensors."""
        self.leave_fast_path()
        trained = [p for p in modules.own_parameters(layer) if id(p) in self.model.trained]
        self._casts.record(layer, before, bool(trained), self.step.steps)
        self.model.note_cast()
        if not self.step.is_armed():  # to notice training that bypasses the wrapper
            self.hooks.hook([p for p in trained if p is self.model.first.parameter])

    def before_evaluation(self, wrapper: Any, under_join: bool) -> None:
        """Stop a broadcast of buffers whose dtypes differ between ranks, which would abort."""
        self.step.begin_evaluation()
        if not self._casts.since_forward or under_join or not self.peers.all_check_in():
            return
        dtypes = ddp.dtypes_of_sent_buffers(wrapper) if ddp.forward_communicates(wrapper) else None
        if dtypes not in (None, self._casts.buffer_dtypes):
            mistake = mistakes.of_cast_buffers(self._casts.line, dtypes)
            with unguarded:
                repair.agree(self.peers, mistake, dtypes, ddp.device_of(wrapper), broken=True)

    def before_forward(self, wrapper: Any) -> None:
        """Review the model before a pass that records gradients, and repair what cannot wait."""
        was_armed = self.step.begin_forward()
        if self.bypass.in_a_row:
            self.bypass.reset_count()
        if self._fast_steps and not (was_armed or self.model.may_have_changed()):
            return
        if self.drift.recheck is not None:
            self.drift.recheck.before_forward()
        self._review(wrapper)
        changes = self._changes
        if changes is not None and changes.cannot_wait(wrapper, self._frozen_at_first_step):
            with unguarded:
                self._repair(wrapper, changes)
        elif was_armed and not (changes and changes.cast):
            self._pending_repair = changes  # even a pass under no_sync will now be reduced

    def on_arming(self, wrapper: Any, outputs: List[Tensor]) -> Optional[List[Tensor]]:
        """Return the outputs to arm the reducer with, or None to leave it unarmed."""
        reviewed = self.step.arm(wrapper.training)
        if self.comm_hook is not None:
            group = wrapper.process_group
            certain = self.comm_hook.always_reaches(group)
            self._collectives_at_arming = None if certain else groups.collectives_issued(group)
        # Forward itself may have frozen a layer. Any later, a freeze may be for one pass of two.
        needs_all = not wrapper.find_unused_parameters
        if self._fast_steps and reviewed and needs_all and not self.model.has_frozen():
            return outputs
        try:
            frozen = needs_all and model_is_watched() and self.model.has_frozen()
            if frozen or not reviewed or self._changes is not None:
                self._review(wrapper)
            if ddp.allows_unused(wrapper):
                self.hooks.expect_any_of(wrapper, self.model.trained_parameters)
        except Exception as error:  # a relay under way still needs its handles, below
            if not watching_the_model.absorbs(error):
                raise
        changes = self._pending_repair = self._changes
        if changes is not None and changes.cast:
            self.step.disarm()
            return None
        if self._frozen_at_first_step is None:
            self._frozen_at_first_step = ids(changes.dropped()) if changes else []
        if outputs and self.hooks.relayed:
            return list(outputs) + self.hooks.handles_behind(outputs)
        return outputs

    def after_foreign_backward(self) -> None:
        """Forget a pass that is none of ours: it failed, or it was another wrapper's."""
        self.hooks.forget_pass()

    def after_backward(self, wrapper: Any, under_join: bool) -> bool:
        """Finish the step if this backward pass reduced our gradients; return whether it did."""
        fired = self.hooks.fired
        self.hooks.forget_pass()
        fast = self._fast_steps and self.step.phase is ARMED and not under_join
        fast = fast and wrapper.process_group is self.peers.group()
        if fast and (self.comm_hook is None or self._hook_communicated(wrapper)):
            self._fast_steps -= 1
            self.step.end_backward(reduced=True)
            self.peers.count_shared_step()
            return True
        changes, self._pending_repair = self._pending_repair, None
        if changes is not None and changes.spoiled(wrapper, fired.keys()):
            with unguarded:
                repaired = self._repair(wrapper, changes, list(fired.values()))
            if repaired:
                return self._finish_step(wrapper, under_join)
            if changes.breaks_the_reducer(wrapper):
                self.step.end_backward(reduced=False)
                return False
        if not self.step.is_armed():
            if self.step.is_idle():
                self._note_bypass(wrapper)
            self.step.end_backward(reduced=False)
            return False
        if self.hooks.relayed and self._casts.line:
            deliver(mistakes.of_round_trip(self._casts.line, checkin.INTERVAL))
        return self._finish_step(wrapper, under_join)

    def rewrap_after(self, wrapper: Any, mistake: Finding) -> None:
        """Give the wrapper a new reducer, after another patch has changed its model."""
        trained = self.model.to_train(wrapper, None)
        if self._agree(wrapper, mistake, trained, broken=True):
            self._rewrap(wrapper, trained)

    # Decisions.

    def _review(self, wrapper: Any) -> None:
        """Find what has changed, and hook whatever the next backward pass must be seen on."""
        self.leave_fast_path()
        earlier, self._changes = self._changes, None
        if not model_is_watched():
            return
        was_cast, first = self._casts.since_forward, self.model.first
        if not was_cast and "recast" in active_patches and not (earlier and earlier.cast):
            # A cast by assignment to .data, as apex's helpers make, shows only in its effect.
            suspect = self.step.is_armed() or not self.step.steps or first.was_cast()
            if suspect and self.hooks.lost_accumulator(first.parameter):
                self.model.note_cast(lost_accumulators=True)
        changes = self.model.changes(wrapper)
        if changes is not None and changes.patch() in active_patches:
            changes = changes.that_will_train(wrapper, list(self.model.trained))
        else:
            changes = None
        if earlier is not None and changes is not earlier:
            self.hooks.unhook(ids(earlier.added))
        if changes is not None and changes.cast:
            self.hooks.relay([])
        elif was_cast:
            self.unshared_change = None
            self.hooks.relay(self.model.trained_parameters)
            ddp.restore_after_round_trip(wrapper)
        if changes is not None and (was_cast or changes is not earlier):
            added = [entry.parameter for entry in changes.added]
            self.hooks.hook(self.model.trained_parameters + added, on_all=True)
        if was_cast:
            self._casts.note_forward(ddp.dtypes_of_sent_buffers(wrapper))
        self._changes = changes

    def _repair(self, wrapper: Any, changes: Changes, fired: Optional[List[Tensor]] = None) -> bool:
        """Re-wrap if every rank agrees; return whether they did. ``fired`` comes after backward."""
        mistake = mistakes.of_changes(changes, self._casts.line)
        trained = self.model.to_train(wrapper, changes)
        broken = changes.breaks_the_reducer(wrapper)
        if not self._agree(wrapper, mistake, trained, broken):
            self.model.set_aside(wrapper, changes)
            self.hooks.unhook(ids(changes.added))
            self.unshared_change = mistake if broken else self.unshared_change
            self._changes = self._pending_repair = None
            return False
        deliver(mistake)
        repair.warn_of_stale_optimizer(changes)
        # A reducer left half-way is harmless, unless it works in .grad itself or through a hook.
        in_the_way = ddp.gradients_are_views(wrapper) or self.comm_hook is not None
        averaged = False
        if fired is not None and in_the_way and self.step.is_armed():
            averaged = repair.complete_old_reduction(wrapper, self.hooks, changes, fired)
        if changes.added:  # they may have been trained apart before we could tell
            added = [entry.parameter for entry in changes.added]
            repair.broadcast_optimizer_state(wrapper, self.peers, added)
        self._rewrap(wrapper, trained)
        if fired is not None and (changes.added or not averaged):
            repair.average_gradients(wrapper, self.hooks, trained, fired)
        return True

    def _agree(self, wrapper: Any, mistake: Finding, trained: List[Tensor], broken: bool) -> bool:
        self._follow_group(wrapper)
        self.peers.enrol("copy")
        layout = repair.layout_of(self._shared_tensors(wrapper), trained)
        return repair.agree(self.peers, mistake, layout, trained[0].device, broken)

    def _shared_tensors(self, wrapper: Any) -> List[Tensor]:
        """Return what wrapping afresh would take from rank 0."""
        buffers = ddp.sent_buffers(wrapper) if self._sends_buffers else []
        return self.model.parameters + buffers + ddp.delayed_parameters(wrapper)

    def _rewrap(self, wrapper: Any, trained: List[Tensor]) -> None:
        ddp.broadcast_from_rank_0(wrapper, self._shared_tensors(wrapper))
        self.hooks.clear()
        # The old reducer may outlive this call, and on torch 1.1 its hooks outlive even that.
        autograd.forget_accumulators(self.model.trained_parameters + trained)
        ddp.replace_reducer(wrapper, trained, self.comm_hook)
        self.model.start_from(wrapper, trained)
        self.unshared_change = None
        self._follow_reducer(wrapper, is_replacement=True)

    def _follow_group(self, wrapper: Any) -> None:
        if wrapper.process_group is not self.peers.group():
            self.leave_fast_path()
            self.peers = Peers(wrapper.process_group)
            self.drift.cancel_recheck()

    def _finish_step(self, wrapper: Any, under_join: bool) -> bool:
        self._follow_group(wrapper)
        # After an unrepaired cast the reducer sends nothing, so the others may be anywhere.
        cut_off = self.unshared_change is not None and self.unshared_change.patch == "recast"
        shared = not (under_join or cut_off)
        if shared and self.comm_hook is not None and not self._hook_communicated(wrapper):
            if ddp.surely_lacks_gradients(wrapper):  # the hook may yet run, in a further pass
                self.step.leave_unfinished()
                return False
            self.drift.stop()
            shared = False
        scheduled = checkin.steps_before_next(self.peers.shared_steps) == 0
        due = scheduled or self.drift.recheck is not None
        if (shared and (due or self.peers.all_check_in() is None)) or self._buckets_unsettled:
            with unguarded:  # either call may broadcast
                if not ddp.reduction_is_complete(wrapper):
                    self.step.leave_unfinished()
                    return False
                if shared and self._buckets_unsettled:
                    ddp.finish_bucket_layout(wrapper)
            self._buckets_unsettled = False
        self.step.end_backward(reduced=True)
        if shared:
            device = self.model.first.device
            self.peers.count_shared_step()
            self.peers.enrol("copy")  # until now, a copy may have been one rank's alone
            self.peers.after_collective(device)
            # NCCL has all ranks capture a collective or none, so all skip this check-in or none.
            if due and not streams.is_capturing(device):
                self.stream = streams.current(device)
                self._check_in(wrapper)
        steps = checkin.steps_before_next(self.peers.shared_steps)
        self._fast_steps = steps if self._is_settled(wrapper) else 0
        return True

    def _is_settled(self, wrapper: Any) -> bool:
        """Return whether steps need only be counted, for as long as the model stays as it is."""
        changed = self._changes or self.unshared_change or self._casts.since_forward
        repairing = self.hooks.relayed or self._buckets_unsettled
        waiting = self.drift.recheck is not None or self.peers.all_check_in() is None
        if changed or repairing or waiting:
            return False
        # Under a static graph a freeze must be found before forward, which takes a review.
        return model_is_watched() and not ddp.has_static_graph(wrapper)

    def _hook_communicated(self, wrapper: Any) -> bool:
        """A communication hook may skip the other ranks, which are then free to be anywhere."""
        if self._collectives_at_arming is None or self.peers.size == 1:
            return self.peers.size == 1 or self._averages_gradients()  # there is no count to go by
        return groups.collectives_issued(wrapper.process_group) != self._collectives_at_arming

    def _averages_gradients(self) -> bool:
        return self.comm_hook is None or self.comm_hook.averages

    def _check_in(self, wrapper: Any) -> None:
        casts, relaying = self._casts, bool(self.hooks.relayed)
        if not self.peers.all_check_in():
            if casts.line and relaying and self.peers.all_check_in() is False:
                deliver(mistakes.of_unrestored_round_trip(casts.line))
            return
        aside, trained = [], self.model.trained_parameters
        with watching_the_model:  # the others are waiting for this rank's report, whatever fails
            aside = self.model.shapes_set_aside(wrapper) if model_is_watched() else []
        mine = checkin.Report(
            bool(casts.line),
            bool(casts.line and relaying),
            casts.losses,
            len(aside) and checksum(aside),
        )
        if self.peers.size > 1:
            with watching_for_drift:
                with_gradients = not self._averages_gradients()
                mine = self.drift.add_to(mine, trained, self.model.untrained, with_gradients)
        reports = checkin.run(self.peers, mine, self.model.first.device)
        cast_unequally = checkin.differ(reports, "cast_losses")
        any_relays = any(report.relays_gradients for report in reports)
        # Frozen layers and buffers that were cast alike on every rank are as they should be.
        if any_relays or cast_unequally or checkin.differ(reports, "was_cast"):
            self.drift.cancel_recheck()
            with unguarded:
                self._repair_round_trip(wrapper, any_relays, cast_unequally)
        elif aside and not checkin.differ(reports, "set_aside"):
            self.model.take_back(wrapper)  # every rank has added them by now
            self.drift.cancel_recheck()
        else:
            self._judge_drift(wrapper, reports)
        self._casts.clear()

    def _repair_round_trip(self, wrapper: Any, any_relays: bool, cast_unequally: bool) -> None:
        trained, shared = self.model.trained_parameters, self._shared_tensors(wrapper)
        if not self.peers.all_agree(repair.layout_of(shared, trained), trained[0].device):
            if self._casts.line:
                deliver(mistakes.of_unequal_dtypes(self._casts.line, [t.dtype for t in shared]))
            return
        if self._casts.losses:
            deliver(mistakes.of_round_trip(self._casts.line, checkin.INTERVAL))
        if cast_unequally:  # weight decay carries a difference into the momentum, and back out
            repair.broadcast_optimizer_state(wrapper, self.peers, trained)
        if any_relays and not (self.comm_hook is not None and self.comm_hook.has_state):
            self._rewrap(wrapper, trained)
        else:
            ddp.broadcast_from_rank_0(wrapper, shared)
            self.drift.start_from(self.model.untrained, self.step.steps)

    def _judge_drift(self, wrapper: Any, reports: List[checkin.Report]) -> None:
        suspects = self.drift.judge(reports, self.model.trained_parameters, self.step.steps)
        if suspects:
            names = {id(parameter): name for name, parameter in wrapper.module.named_parameters()}
            facts = suspects, names, self.drift.agreed_at, self.bypass.line
            finding = drift_causes.explain(self.peers, *facts)
            if self.peers.index == 0 or settings.strict():
                deliver(finding)
        elif self.drift.agreed_at == self.step.steps:
            self.bypass.forget_line()

    def _note_bypass(self, wrapper: Any) -> None:
        watched = "drift" in active_patches and self.drift.watching and self.peers.size > 1
        with watching_for_drift:
            if watched and self._averages_gradients() and self.bypass.count_pass(wrapper.module):
                trained = list(self.model.trained.values())
                finding = self.bypass.compare(self.peers, trained, self.drift.agreed_at)
                if finding is not None:
                    deliver(finding)
