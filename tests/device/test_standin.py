"""The apex stand-in on a device."""

import pytest
import torch

from ..apex import test_amp_order as amp_order
from ..support.devices import device
from ..support.jobs import run
from ..support.standin import isolated, needs_standin
from ..support.training import Model, Trainer, assert_in_step

pytestmark = needs_standin


@pytest.mark.parametrize("level, kind", [("O1", "ddp"), ("O2", "ddp"), ("O2", "apex")])
def test_amp_on_a_wrapped_model(level, kind):
    outcome, by_hand = (run(amp_order.train, fixed, level, kind) for fixed in (False, True))
    assert assert_in_step(outcome).results == by_hand.results


@pytest.mark.one_rank
@isolated
def test_an_overflow_skips_one_step_and_halves_the_scale():
    from apex import amp

    trainer = Trainer(Model(buffers=False))
    amp.initialize(trainer.model, trainer.optimizer, opt_level="O2", verbosity=0, max_loss_scale=8)
    trainer.amp, before = amp, trainer.record()["weights"]
    trainer.backward(trainer.loss() * float("inf"))
    trainer.optimizer.step()
    assert trainer.record()["weights"] == before
    assert amp.state_dict()["loss_scaler0"]["loss_scale"] == 4
    assert trainer.train(1).record()["weights"] != before


@pytest.mark.one_rank
@isolated
def test_the_optimizers_step_as_on_the_cpu():
    from apex import optimizers

    def after_three_steps(name, where):
        weight = torch.arange(1.0, 5.0).to(where).requires_grad_()
        optimizer = getattr(optimizers, name)([weight], lr=0.1, weight_decay=0.1)
        for _ in range(3):
            weight.grad = weight.detach().sin()
            optimizer.step()
        return weight.tolist()

    for name in ("FusedSGD", "FusedAdam", "FusedLAMB", "FusedNovoGrad", "FusedAdagrad"):
        expected = after_three_steps(name, "cpu")
        assert after_three_steps(name, device()) == pytest.approx(expected, rel=1e-5)
