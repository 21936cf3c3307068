"""An error in code that only watches stays ours. Any other error reaches the job."""

import functools
import os
import signal
import sys

import pytest
from torch.nn.parallel import DistributedDataParallel as DDP

from ..support.jobs import run
from ..support.marks import posix
from ..support.training import Model, Trainer, assert_in_step, rank, set_trainable

MODEL, ALL = ["recast", "regraft"], ["drift", "recast", "regraft"]


def replace(name, function):
    module, owner, method = name.split(".")
    setattr(getattr(sys.modules["ddp_compat.ddp." + module], owner), method, function)


def breaks(name=None, ranks=()):
    calls = []

    def broken(*_):
        calls.append(None)
        raise ZeroDivisionError

    trainer = Trainer(DDP(Model())).train(5)  # with ten steps to go on the fast path
    if rank() in ranks:
        replace(name, broken)
    record = trainer.train(20).record()
    if name is None:
        return record
    status = sys.modules["ddp_compat"].status()
    return record, sorted(patch for patch in ALL if status[patch].state == "failed"), len(calls)


@pytest.fixture(scope="module")
def stock():
    return run(breaks, shim=False).results


@pytest.mark.parametrize(
    "name, patches",
    [
        ("model_watcher.ModelWatcher.may_have_changed", MODEL),
        ("model_watcher.ModelWatcher.has_frozen", MODEL),
        ("model_watcher.ModelWatcher.shapes_set_aside", MODEL),
        ("drift.DriftDetector._frozen_checksum", ["drift"]),
    ],
)
def test_watching_is_switched_off_at_its_first_error_on_one_rank(stock, name, patches):
    outcome = run(breaks, name, [1])
    assert outcome.results == [(stock[0], [], 0), (stock[1], patches, 1)]
    assert outcome.said("On rank 1.*ZeroDivisionError") and len(outcome.messages) == len(patches)


@pytest.mark.parametrize(
    "name, patches",
    [
        ("step_state.StepState.begin_forward", MODEL),
        ("step_state.StepState.arm", MODEL),
        ("gradient_hooks.GradientHooks.saw_gradients", ALL),
        ("peers.Peers.count_shared_step", ALL),
        ("drift.DriftDetector.judge", ALL),
    ],
)
def test_an_error_in_following_the_step_does_not_reach_the_job(stock, name, patches):
    outcome = run(breaks, name, [0, 1])
    assert [record for record, _, _ in outcome.results] == stock
    assert all(set(failed) >= set(patches) for _, failed, _ in outcome.results)
    assert len(outcome.messages) == sum(len(failed) for _, failed, _ in outcome.results)


def repair_breaks():
    trainer = Trainer(DDP(Model())).train(2)
    replace("model_watcher.ModelWatcher.start_from", lambda *_: 1 / 0)
    set_trainable(trainer.model.module.head, False)
    with pytest.raises(ZeroDivisionError):
        trainer.train()
    return "raised"


def test_a_repair_that_is_half_made_raises():
    assert run(repair_breaks).results == ["raised"] * 2


def first_of_two_wrappers_fails_on_rank_1(breaking):
    trainers = [Trainer(DDP(Model())) for _ in range(2)]
    for step in range(20):
        if step == 2 and rank() == 1 and breaking:
            replace("drift.DriftDetector.judge", lambda *_: 1 / 0)
        sum(trainer.loss() for trainer in trainers).backward()
        for trainer in trainers:
            trainer.step()
    return [trainer.record() for trainer in trainers]


def test_the_next_wrapper_still_checks_in():
    job = first_of_two_wrappers_fails_on_rank_1
    outcome = run(job, True)
    assert outcome.results == run(job, False, shim=False).results
    assert outcome.said("ZeroDivisionError")


def arming_fails_under_a_relay():
    trainer = Trainer(DDP(Model(), find_unused_parameters=True)).train(5)
    trainer.model.double().float()
    trainer.train(1)
    replace("gradient_hooks.GradientHooks.expect_any_of", lambda *_: 1 / 0)
    return trainer.train().record()


def test_a_relay_outlasts_an_error_in_watching():
    assert assert_in_step(run(arming_fails_under_a_relay)).said("ZeroDivisionError")


def raise_timeout(*_):
    raise TimeoutError


def reset_and_raise(number, frame):
    signal.signal(number, signal.SIG_DFL)
    raise TimeoutError


class Alarm:
    def __call__(self, number, frame):
        raise TimeoutError


def signal_arrives_while_watching(handler):
    trainer = Trainer(DDP(Model())).train(2)
    signal.signal(signal.SIGUSR2, handler)
    watching = "model_watcher.ModelWatcher.may_have_changed"
    replace(watching, lambda *_: os.kill(os.getpid(), signal.SIGUSR2))
    with pytest.raises(TimeoutError):
        trainer.train()
    return "raised"


@posix
@pytest.mark.parametrize("handler", [functools.partial(raise_timeout, 0), reset_and_raise, Alarm()])
def test_an_error_from_the_scripts_signal_handler_is_the_scripts(handler):
    outcome = run(signal_arrives_while_watching, handler)
    assert outcome.results == ["raised"] * 2 and outcome.messages == []
