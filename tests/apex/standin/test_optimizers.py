"""Against the published update rules, written out for one tensor at a time in float64."""

import copy
import pickle

import pytest
import torch

from ...support.standin import isolated, needs_standin

pytestmark = needs_standin


def assert_follows(make, rule):
    torch.manual_seed(0)
    parameters = [
        torch.nn.Parameter(torch.randn(size) * scale) for size, scale in ((3, 1), (5, 30), (2, 0))
    ]
    expected, states = [p.detach().double() for p in parameters], [{}, {}, {}]
    optimizer = make(parameters)
    for step in range(1, 6):
        gradients = [torch.randn_like(parameter) for parameter in parameters]
        norm = torch.cat(gradients).double().norm()
        for at, gradient in enumerate(gradients):
            parameters[at].grad = gradient.clone()
            expected[at] = rule(expected[at], gradient.double(), states[at], step, norm)
        optimizer.step()
    for parameter, wanted in zip(parameters, expected):
        assert parameter.tolist() == pytest.approx(wanted.tolist(), rel=2e-6, abs=1e-7)
    return optimizer


def adam_direction(weight, gradient, state, step, eps, options):
    decay, decoupled = options["weight_decay"], options.get("adam_w_mode", True)
    gradient = gradient if decoupled else gradient + decay * weight
    mean = state["m"] = (
        0.9 * state.get("m", 0) + (0.1 if options.get("grad_averaging", True) else 1) * gradient
    )
    square = state["v"] = 0.999 * state.get("v", 0) + 0.001 * gradient**2
    if options.get("bias_correction", True):
        mean, square = mean / (1 - 0.9**step), square / (1 - 0.999**step)
    return mean / (square.sqrt() + eps) + (decay * weight if decoupled else 0)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"weight_decay": 0.1},
        {"weight_decay": 0.1, "adam_w_mode": False},
        {"bias_correction": False},
    ],
)
@isolated
def test_adam(options):
    from apex.optimizers import FusedAdam

    def rule(weight, gradient, state, step, norm):
        settings = {"weight_decay": 0, **options}
        return weight - 1e-3 * adam_direction(weight, gradient, state, step, 1e-8, settings)

    saved = assert_follows(lambda parameters: FusedAdam(parameters, **options), rule).state_dict()
    assert saved["param_groups"][0]["step"] == 5
    assert sorted(saved["state"][0]) == ["exp_avg", "exp_avg_sq"]


@pytest.mark.parametrize(
    "options",
    [{}, {"weight_decay": 0}, {"weight_decay": 0, "use_nvlamb": True}, {"grad_averaging": False}],
)
@isolated
def test_lamb(options):
    from apex.optimizers import FusedLAMB

    def rule(weight, gradient, state, step, norm):
        settings = {"weight_decay": 0.01, **options}
        direction = adam_direction(weight, gradient / max(norm, 1), state, step, 1e-6, settings)
        if weight.norm() > 0 and (settings["weight_decay"] or options.get("use_nvlamb")):
            direction = direction * weight.norm() / direction.norm()
        return weight - 1e-3 * direction

    assert_follows(lambda parameters: FusedLAMB(parameters, **options), rule)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"momentum": 0.9, "dampening": 0.5, "weight_decay": 0.1},
        {"momentum": 0.9, "nesterov": True},
        {"momentum": 0.9, "weight_decay": 0.1, "wd_after_momentum": True},
    ],
)
@isolated
def test_sgd(options):
    from apex.optimizers import FusedSGD

    def rule(weight, gradient, state, step, norm):
        momentum, decay = options.get("momentum", 0), options.get("weight_decay", 0) * weight
        early, late = (0, decay) if options.get("wd_after_momentum") else (decay, 0)
        share = 1 - options.get("dampening", 0) * (step > 1)
        velocity = state["b"] = momentum * state.get("b", 0) + share * (gradient + early)
        return weight - 0.1 * (
            late + (gradient + momentum * velocity if "nesterov" in options else velocity)
        )

    assert_follows(lambda parameters: FusedSGD(parameters, lr=0.1, **options), rule)


@pytest.mark.parametrize("clip", [True, False])
@isolated
def test_larc(clip):
    from apex.parallel import LARC

    def rule(weight, gradient, state, step, norm):
        if weight.norm() == 0:
            return weight - 0.1 * gradient
        local = 0.02 * weight.norm() / (gradient.norm() + 0.01 * weight.norm() + 1e-8)
        return weight - (min(local, 0.1) if clip else local * 0.1) * (gradient + 0.01 * weight)

    larc = assert_follows(
        lambda ps: LARC.LARC(torch.optim.SGD(ps, 0.1, weight_decay=0.01), clip=clip), rule
    )
    assert larc.param_groups[0]["weight_decay"] == 0.01


@isolated
def test_half_parameters_copies_and_zero_grad():
    from apex.optimizers import FusedAdam

    parameter = torch.nn.Parameter(torch.ones(2, dtype=torch.float16))
    optimizer = FusedAdam([parameter], lr=0.25, adam_w_mode=False)
    parameter.grad = torch.full_like(parameter, 1e-4)  # its square is zero in float16
    optimizer.step()
    optimizer.zero_grad()
    assert parameter.tolist() == [0.75, 0.75] and parameter.grad is None
    assert copy.deepcopy(optimizer).adam_w_mode == 0 and b"ddp_compat" not in pickle.dumps(
        optimizer
    )
