"""recast under a wrapper that, like NVIDIA's, is not torch's and hooks the accumulators once."""

import sys

import pytest
import torch

from ..ddp.test_recast import wrap_and_cast
from ..support.apex import NVIDIAS
from ..support.processes import ROOT
from ..support.training import (
    DIVERGES,
    Model,
    Trainer,
    assert_as_if_fixed,
    assert_broken,
    assert_untouched,
)

pytestmark = pytest.mark.skipif(NVIDIAS, reason="NVIDIA's wrapper needs a GPU")


def wrap(model):
    sys.path.insert(0, str(ROOT / "tests" / "support" / "double"))
    from apex.parallel.distributed import DistributedDataParallel

    return DistributedDataParallel(model)


def cast_after_the_wrap(fixed, cast):
    return Trainer(wrap_and_cast(fixed, cast, Model(buffers=False), wrap)).train().record()


@pytest.mark.parametrize("cast", ["half", "double", "data"])
def test_trains_as_if_cast_first(cast):
    assert_broken(DIVERGES, cast_after_the_wrap, False, cast)
    outcome = assert_as_if_fixed(cast_after_the_wrap, cast)
    assert outcome.said(r"recast\] On rank 0, \S*test_recast.py:\d+") and len(outcome.messages) == 2


def casts_another_model_and_ends_in_double():
    trainer = Trainer(wrap(Model(buffers=False))).train(2)
    Model().half()
    trainer.train(2).model.double()
    return trainer.record(), trainer.model(torch.ones(2, 3).double()).tolist()


def test_left_alone():
    assert_untouched(casts_another_model_and_ends_in_double, DDP_COMPAT_STRICT=1)
