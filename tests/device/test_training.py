"""The jobs of the CPU tests, with their models on a device."""

import pytest

from ..ddp import test_correct_scripts as correct
from ..ddp import test_drift as drift
from ..ddp import test_harmless as harmless
from ..ddp import test_recast as recast
from ..ddp import test_regraft as regraft
from ..diagnosis.stalls import test_causes as stalls
from ..support.jobs import run
from ..support.training import (
    DIVERGES,
    assert_as_if_fixed,
    assert_broken,
    assert_in_step,
    assert_untouched,
)


def named(*rows):
    ids = ["-".join([job.__name__, *map(str, args)]) for job, *args in rows]
    return [pytest.param(job, args, id=name) for (job, *args), name in zip(rows, ids)]


def test_the_fault_is_there_without_the_shim():
    assert_broken(DIVERGES, recast.cast_before_training, False, "half")


@pytest.mark.parametrize(
    "job, args",
    named(
        (recast.cast_before_training, "half"),
        (recast.cast_before_training, "double"),
        (recast.cast_before_training, "host"),
        (recast.cast_before_training, "layer", True, ["find_unused_parameters"]),
        (recast.cast_between_epochs, "gradient_as_bucket_view", "half"),
        (recast.cast_between_epochs, "static_graph", "double"),
        (recast.unusual_backward, "checkpoint"),
        (recast.unusual_backward, "no_sync"),
        (recast.with_comm_hook, "half", None),
        (regraft.changed_after, "unfreeze"),
        (regraft.changed_after, "freeze"),
        (regraft.changed_after, "replace head"),
    ),
)
def test_trains_as_if_fixed(job, args):
    assert assert_as_if_fixed(job, *args).messages


def test_a_cast_on_one_rank():
    assert assert_in_step(run(recast.rank_0_casts, 2, 20)).said(r"recast\] On rank 0")


@pytest.mark.parametrize("mistake, cause", [("checkpoint", "head.weight"), ("lr", "learning rate")])
def test_drift(mistake, cause):
    assert run(drift.last_rank_errs, mistake, 2).said(r"drift\].*" + cause)


def test_training_through_the_inner_module():
    assert run(drift.trains_the_inner_module, 0, False).said(r"test_drift.py:\d+")


@pytest.mark.parametrize("job", [stalls.skips_a_bad_batch, stalls.lone_evaluation])
def test_a_stall_is_reported_with_every_ranks_line(job):
    outcome = run(job, False, until=r"stall\].*\n(  .*\n)+", DDP_COMPAT_WAIT_SECONDS=4)
    assert outcome.said(r"rank 0 .*\.py:\d+", r"rank 1 .*\.py:\d+")


@pytest.mark.parametrize(
    "job",
    [
        correct.plain,
        correct.rank_0_copies_and_saves,
        correct.perturbs_its_weights_for_each_pass,
        correct.gan,
        correct.each_rank_uses_other_parameters,
        correct.accumulates_unevenly,
        correct.uneven_inputs_under_join,
        correct.local_sgd,  # the fake back end, like MPI, does not count its collectives
        harmless.ignored_layer_gets_a_new_name,
        harmless.average_kept_on_rank_0,
        harmless.shards,
        harmless.layer_with_a_wrapper_of_its_own,
    ],
)
def test_left_alone(job):
    assert_untouched(job, DDP_COMPAT_STRICT=1)
