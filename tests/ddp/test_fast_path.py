"""The fast path only saves time: a job does the same with it, without it, or on some ranks."""

import sys

import pytest
import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel as DDP

from ..support.jobs import run
from ..support.training import Model, Trainer, assert_in_step, rank, set_trainable

FAST_STEP = 6  # between two check-ins


def keep_off_the_fast_path(ranks):
    if rank() in ranks:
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
    trainer.model.module.spare.half().float()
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
    keep_off_the_fast_path(slow_ranks)
    model = Model(spare=True)
    set_trainable(model.spare, False)
    trainer = Trainer(DDP(model)).train(FAST_STEP)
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
    models = [nn.Sequential(Model(), *(nn.Linear(2, 2) for _ in range(n))) for n in (0, 20)]
    return [functions_in_a_step(Trainer(DDP(models.pop())).train(FAST_STEP)) for _ in range(2)]


def test_a_larger_model_takes_no_more_calls():
    for large, small in run(calls_by_depth).results:
        assert "may_have_changed" in small and large == small


def moves_to_another_group_before_backward():
    keep_off_the_fast_path([0])
    trainer = Trainer(DDP(Model(buffers=False))).train(FAST_STEP)
    loss = trainer.loss()
    trainer.model._update_process_group(dist.new_group([0, 1]))
    loss.backward()
    return trainer.train(20).record()


@pytest.mark.skipif(not hasattr(DDP, "_update_process_group"), reason="torch cannot change groups")
def test_ranks_on_different_paths_count_a_new_groups_steps_alike():
    assert assert_in_step(run(moves_to_another_group_before_backward)).messages == []
