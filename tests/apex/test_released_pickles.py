"""What was stored under the stand-in of release ece4a2c still loads whole.

The files in ``released`` were written by ``store``, with that release and torch 1.13.1.
"""

import copy
import pathlib

import pytest
import torch
from torch import nn

from ..support.marks import torch_from
from ..support.standin import isolated, needs_standin

pytestmark = [*needs_standin, torch_from(1, 13)]
FOLDER = pathlib.Path(__file__).with_name("released")
NAMES = ["FusedAdam", "FusedLAMB", "FusedSGD"]


def step(model, optimizer):
    optimizer.zero_grad()
    model(torch.tensor([[1.0, 2.0], [-3.0, 1.0], [0.5, -2.0]])).mul(0.25).exp().sum().backward()
    optimizer.step()
    return [value for parameter in model.parameters() for value in parameter.flatten().tolist()]


def store():
    """Write each file: a whole model and optimizer, and the weights after one more step."""
    from apex import amp, normalization, optimizers, parallel

    options = [{"adam_w_mode": False}, {"use_nvlamb": True}, {"momentum": 0.5}]
    for name, extra in zip(NAMES, options):
        torch.manual_seed(0)
        layers = nn.Linear(2, 3, bias=False), parallel.SyncBatchNorm(3, fuse_relu=True)
        model = nn.Sequential(*layers, normalization.FusedLayerNorm(3, eps=0.25))
        optimizer = getattr(optimizers, name)(model.parameters(), 0.1, weight_decay=0.1, **extra)
        step(model, optimizer)
        expected = step(*copy.deepcopy((model, optimizer)))
        torch.save((model, optimizer, expected), str(FOLDER / f"{name}.pt"))

    model = nn.Sequential(nn.Linear(2, 2), nn.BatchNorm1d(2))
    optimizer = optimizers.FusedAdam(model.parameters())
    amp.initialize(model, optimizer, opt_level="O2", min_loss_scale=4.0, verbosity=0)
    with amp.scale_loss(model[0].weight.float().sum(), optimizer) as scaled:
        scaled.backward()  # which overflows
    torch.save((model, optimizer, amp._amp_state, amp.state_dict()), str(FOLDER / "amp.pt"))


def load(name):
    return torch.load(str(FOLDER / f"{name}.pt"), weights_only=False)


@pytest.mark.parametrize("name", NAMES)
@isolated
def test_a_model_and_its_optimizer_take_the_step_that_they_would_have(name):
    model, optimizer, expected = load(name)
    assert type(model[1]).__module__ == "apex.parallel.sync_batchnorm"
    assert step(model, optimizer) == pytest.approx(expected, abs=1e-5)


@isolated
def test_the_state_of_amp_and_what_it_had_prepared():
    from apex import amp

    model, optimizer, state, scalers = load("amp")
    assert [model[0].weight.dtype, model[1].weight.dtype] == [torch.float16, torch.float32]
    assert next(amp.master_params(optimizer)).equal(model[0].weight.float())
    assert type(state) is type(amp._amp_state) and state.opt_properties.options["opt_level"] == "O2"
    vars(amp._amp_state).update(vars(state))
    assert amp.state_dict() == scalers == {"loss_scaler0": {"loss_scale": 2**15, "unskipped": 0}}
    for _ in range(20):
        state.loss_scalers[0].update(overflowed=True)
    assert state.loss_scalers[0].loss_scale() == 4
    amp.load_state_dict(scalers)
    assert state.loss_scalers[0].loss_scale() == 2**15
