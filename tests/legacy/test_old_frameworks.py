"""These are habits of old training frameworks, which look inside schedulers and DDP."""

import pickle
import runpy
import textwrap

import pytest
import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel

from ..support.jobs import alone, run
from ..support.marks import case, torch_from

LEGACY = {"DDP_COMPAT_ENABLE": "legacy"}
pytestmark = torch_from(2, 0)

SCHEDULERS = """
import torch
from torch.optim.lr_scheduler import _LRScheduler, StepLR

class Own(_LRScheduler):
    def get_lr(self):
        return self.base_lrs

optimizer = torch.optim.SGD([torch.ones(1, requires_grad=True)], 0.1)
step, own = StepLR(optimizer, 1), Own(optimizer)
"""
DEMANDS = """
def by_assert(value):
    assert isinstance(value, _LRScheduler)

def by_negation(value):
    if not isinstance(value, (dict, torch.optim.lr_scheduler._LRScheduler)):
        raise ValueError(value)

def by_else(value):
    if isinstance(value, dict):
        pass
    elif isinstance(value, _LRScheduler):
        pass
    else:
        raise ValueError(f"The provided lr scheduler {value} is invalid")

def base_of(value):
    return next(cls for cls in type(value).__mro__ if cls in (dict, _LRScheduler)).__name__

def only_asks(value):
    return isinstance(value, _LRScheduler), isinstance(value, Own)
"""


def names_in(source):
    with open("framework.py", "w") as file:
        file.write(textwrap.dedent(source))
    return runpy.run_path("framework.py")


def accepted_schedulers():
    names, accepted = names_in(SCHEDULERS + DEMANDS), []
    for test in ("by_assert", "by_negation", "by_else"):
        for value in ("step", "own", "optimizer"):
            try:
                names[test](names[value])
                accepted.append(value)
            except (AssertionError, ValueError):
                pass
    return accepted, names["only_asks"](names["step"]), names["only_asks"](names["own"])


def test_torchs_schedulers_pass_only_the_tests_that_would_raise():
    asked = (False, False), (True, True)
    assert alone(accepted_schedulers) == (["own"] * 3, *asked)
    assert alone(accepted_schedulers, **LEGACY) == (["step", "own"] * 3, *asked)


def bases():
    names = names_in(SCHEDULERS + DEMANDS)
    return names["base_of"](names["step"]), names["base_of"](names["own"])


def test_such_a_file_finds_the_base_class_among_a_schedulers_bases():
    assert alone(bases, **LEGACY) == ("LRScheduler", "_LRScheduler")


def refused_scheduler():
    from ddp_compat.diagnosis.errors import explain

    names = names_in(SCHEDULERS + DEMANDS)
    try:
        names["by_else"](names["step"])
    except ValueError as error:
        explain(error)


def test_a_refused_scheduler_is_told_the_flag_and_strict_mode_raises():
    assert run(refused_scheduler, ranks=1, store=None).said("not instances of", "--legacy")
    strict = run(refused_scheduler, ranks=1, store=None, DDP_COMPAT_STRICT=1, fails=True, **LEGACY)
    assert strict.codes == [1] and strict.said(r"framework.py:\d+", "not instances of")


def base_class_elsewhere():
    import ddp_compat

    schedulers = torch.optim.lr_scheduler
    stock = vars(schedulers)["_LRScheduler"]
    ddp_compat.enable("legacy")
    found = names_in(SCHEDULERS)["_LRScheduler"], pickle.loads(pickle.dumps(stock))
    ddp_compat.disable("legacy")
    return [each is stock for each in (*found, vars(schedulers)["_LRScheduler"])]


def test_other_files_get_torchs_own_class():
    assert alone(base_class_elsewhere) == [True] * 3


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
