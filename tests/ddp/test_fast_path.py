"""The fast path only saves time: a job does the same with it, without it, or on some ranks."""

import gc
import sys

import pytest
import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel as DDP

from ..support.jobs import run
from ..support.marks import TORCH
from ..support.training import Model, Trainer, assert_untouched, rank, set_trainable

FAST_STEP = 6  # between two check-ins


def keep_off_the_fast_path(ranks):
    if rank() in ranks and "ddp_compat" in sys.modules:
        from ddp_compat.ddp.tracked import TrackedDDP

        TrackedDDP._is_settled = lambda *_: False


def functions_in_a_step(trainer):
    names = []

    def note(frame, event, _):
        if event == "call" and frame.f_globals.get("__name__", "").startswith("ddp_compat."):
            names.append(frame.f_code.co_name)

    sys.setprofile(note)
    trainer.train(1)
    sys.setprofile(None)
    return names


def evaluate(trainer):
    with torch.no_grad():
        trainer.loss()


def round_trip(trainer):
    trainer.model.half().float()


def round_trip_on_rank_1(trainer):
    if rank() == 1:
        round_trip(trainer)


def round_trip_before_backward(trainer):
    loss = trainer.loss()
    trainer.model.module.stem.half().float()
    loss.backward()


def freeze(trainer):
    set_trainable(trainer.model.module.stem, False)


def freeze_in_forward(trainer):
    trainer.model.module.stem.register_forward_pre_hook(lambda *_: freeze(trainer))


def add_a_layer(trainer):
    model, layer = trainer.model.module, nn.Linear(2, 2)
    model.head = nn.Sequential(model.head, layer)
    trainer.optimizer.add_param_group({"params": list(layer.parameters())})


def forward_without_backward(trainer):
    trainer.loss()


CHANGES = [
    evaluate,
    round_trip,
    round_trip_on_rank_1,
    round_trip_before_backward,
    freeze,
    freeze_in_forward,
    add_a_layer,
    forward_without_backward,
]


def train_through(change, slow_ranks):
    gc.disable()  # a collection calls us too, and a full one costs a review
    keep_off_the_fast_path(slow_ranks)
    trainer = Trainer(DDP(Model())).train(FAST_STEP)
    before = functions_in_a_step(trainer)
    change(trainer)
    after = functions_in_a_step(trainer.train(20))
    return trainer.record(), ["_review" in names for names in (before, after)]


@pytest.mark.parametrize("change", CHANGES)
def test_a_change_ends_the_same_on_either_path(change):
    fast, mixed, slow = (run(train_through, change, ranks) for ranks in ([], [0], [0, 1]))
    assert [reviewed for _, reviewed in fast.results] == [[False, False]] * 2
    assert [reviewed for _, reviewed in slow.results] == [[True, True]] * 2
    for outcome in fast, mixed:
        assert [record for record, _ in outcome.results] == [record for record, _ in slow.results]
        assert sorted(outcome.messages) == sorted(slow.messages)


def calls_by_depth():
    gc.disable()
    models = [nn.Sequential(Model(), *(nn.Linear(2, 2) for _ in range(n))) for n in (0, 20)]
    return [functions_in_a_step(Trainer(DDP(models.pop())).train(FAST_STEP)) for _ in range(2)]


def test_a_larger_model_takes_no_more_calls():
    for large, small in run(calls_by_depth).results:
        assert "may_have_changed" in small and large == small


def visits_another_group_in_a_step():
    keep_off_the_fast_path([0])
    trainer = Trainer(DDP(Model(buffers=False))).train(FAST_STEP)
    loss = trainer.loss()
    trainer.model._update_process_group(dist.new_group([0, 1]))
    loss.backward()
    trainer.model._update_process_group(dist.group.WORLD)
    return trainer.train(20).record()


def validates_alone_in_another_group():
    trainer = Trainer(DDP(Model(buffers=False))).train(FAST_STEP)
    trainer.model.process_group = [dist.new_group([member]) for member in range(2)][rank()]
    if rank() == 0:
        trainer.loss()
    trainer.model.process_group = dist.group.WORLD
    return trainer.train(20).record()


@pytest.mark.skipif(not hasattr(DDP, "_update_process_group"), reason="torch cannot change groups")
@pytest.mark.parametrize("job", [visits_another_group_in_a_step, validates_alone_in_another_group])
def test_ranks_count_steps_alike_after_a_visit_to_another_group(job):
    assert_untouched(job)


def splits_backward_under_a_hook(own):
    from torch.distributed.algorithms.ddp_comm_hooks.default_hooks import allreduce_hook

    keep_off_the_fast_path([0])
    model = Model(buffers=False)
    trainer = Trainer(DDP(model))
    hook = (lambda state, bucket: allreduce_hook(state, bucket)) if own else allreduce_hook
    trainer.model.register_comm_hook(None, hook)
    trainer.train(FAST_STEP)
    set_trainable(model.head, False)  # only rank 0 looks, and from then on sees every gradient
    with trainer.model.no_sync():
        trainer.loss().backward()
    set_trainable(model.head, True)
    for _ in range(20):
        loss = trainer.loss()
        loss.backward(inputs=list(model.head.parameters()), retain_graph=True)
        loss.backward(inputs=list(model.stem.parameters()))
        trainer.step()
        trainer.optimizer.zero_grad()
    return trainer.record()


@pytest.mark.skipif(TORCH < (2, 1), reason="torch cannot tell that a reduction is incomplete")
@pytest.mark.parametrize("own", [False, True])
def test_a_hook_that_has_not_run_yet_has_not_skipped_the_other_ranks(own):
    assert_untouched(splits_backward_under_a_hook, own)
