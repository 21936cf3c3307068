"""Habits of old training frameworks, which look inside schedulers and DDP."""

import pickle

import pytest
import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel
from torch.optim import lr_scheduler

from ..support.jobs import alone, run
from ..support.marks import case, torch_from

LEGACY = {"DDP_COMPAT_ENABLE": "legacy"}
pytestmark = torch_from(2, 0)


OldBase = lr_scheduler._LRScheduler


class Own(OldBase):
    def get_lr(self):
        return self.base_lrs


def schedulers():
    optimizer = torch.optim.SGD([torch.ones(1, requires_grad=True)], 0.1)
    made = (
        lr_scheduler.StepLR(optimizer, 1),
        Own(optimizer),
        lr_scheduler.ReduceLROnPlateau(optimizer),
    )
    made = pickle.loads(pickle.dumps(made))
    return [isinstance(each, (dict, OldBase)) for each in made], OldBase in type(made[0]).__mro__


def schedulers_after_disabling():
    import ddp_compat

    ddp_compat.disable("legacy")
    return schedulers()


def test_torchs_schedulers_have_their_old_base():
    assert alone(schedulers, **LEGACY) == ([True, True, False], True)  # as on torch 1.7
    assert alone(schedulers) == ([False, True, False], False)
    assert alone(schedulers_after_disabling, **LEGACY) == alone(schedulers)


def refused_scheduler():
    from ddp_compat.diagnosis.errors import explain

    scheduler = lr_scheduler.StepLR(torch.optim.SGD([torch.ones(1, requires_grad=True)], 0.1), 1)
    explain(ValueError(f"The provided lr scheduler {scheduler} is invalid"))  # Lightning's words


def test_a_refused_scheduler_is_told_the_flag():
    assert run(refused_scheduler, ranks=1, store=None).said("not instances of", "--legacy")


def train(evaluate):
    torch.manual_seed(0)
    model = DistributedDataParallel(nn.Sequential(nn.Linear(300, 300), nn.BatchNorm1d(300)))
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    torch.manual_seed(dist.get_rank())
    for step in range(3):
        optimizer.zero_grad()
        loss = model(torch.randn(4, 300)).pow(3).mean()
        if evaluate == "before backward":
            with torch.no_grad():
                model(torch.ones(4, 300))
        loss.backward()
        optimizer.step()
        if step == 0 and evaluate in (dist.get_rank(), "all"):
            with torch.inference_mode():
                model.eval()(torch.ones(4, 300))
            model.train()
    return [parameter.tolist() for parameter in model.parameters()]


def test_one_rank_can_draw_samples_after_the_first_step():
    assert "op.preamble.length <= op.nbytes" in run(train, 0, shim=False, fails=True).output
    assert run(train, 0, **LEGACY).results == run(train, None, shim=False).results


@pytest.mark.parametrize("evaluate", ["all", case("before backward", since=(2, 13))])
def test_evaluating_on_every_rank_gives_the_same_bits_in_silence(evaluate):
    outcome = run(train, evaluate, **LEGACY)
    assert outcome.results == run(train, evaluate, shim=False).results
    assert not outcome.messages


def sync_params():
    DistributedDataParallel(nn.Linear(1, 1))._sync_params()
    means = []
    for broadcast_buffers in (True, False):
        model = DistributedDataParallel(nn.BatchNorm1d(1), broadcast_buffers=broadcast_buffers)
        model.module.running_mean.fill_(dist.get_rank())
        model._sync_params()
        means.append(model.module.running_mean.item())
    return means


def test_sync_params_broadcasts_only_the_buffers_that_are_due():
    assert run(sync_params, **LEGACY).results == [[0, 0], [0, 1]]
