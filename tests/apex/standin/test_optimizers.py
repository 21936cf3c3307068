"""Against the published update rules, written out for one tensor at a time in float64."""

import copy
import itertools
import pickle

import pytest
import torch

from ...support.marks import torch_from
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
    assert pickle.loads(pickle.dumps(larc)).param_groups[0]["weight_decay"] == 0.01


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


@isolated
def test_adam_clips_as_it_did_in_2019():
    from apex.optimizers import FusedAdam

    def rule(weight, gradient, state, step, norm):
        settings = {"weight_decay": 0, "bias_correction": False}
        clipped = gradient * min(2 / norm, 1)
        return weight - 1e-3 * adam_direction(weight, clipped, state, step, 1e-8, settings)

    assert_follows(lambda ps: FusedAdam(ps, bias_correction=False, max_grad_norm=2), rule)


@pytest.mark.parametrize("decoupled", [False, True])
@isolated
def test_adagrad(decoupled):
    from apex.optimizers import FusedAdagrad

    def rule(weight, gradient, state, step, norm):
        gradient = gradient if decoupled else gradient + 0.1 * weight
        total = state["s"] = state.get("s", 0) + gradient**2
        return weight - 0.01 * (gradient / (total.sqrt() + 1e-10) + 0.1 * weight * decoupled)

    assert_follows(lambda ps: FusedAdagrad(ps, weight_decay=0.1, adagrad_w_mode=decoupled), rule)


@pytest.mark.parametrize(
    "options", [{}, {"reg_inside_moment": True, "init_zero": True}, {"norm_type": 0}]
)
@isolated
def test_novograd(options):
    from apex.optimizers import FusedNovoGrad

    def rule(weight, gradient, state, step, norm):
        power = 1 if "norm_type" in options else 2
        now = gradient.abs().max() if power == 1 else gradient.square().sum()
        state["v"] = 0.999 * state.get("v", 0 if "init_zero" in options else now) + 0.001 * now
        spread = state["v"] ** (1 / power) / (1 - 0.999**step) ** 0.5 + 1e-8
        inside = "reg_inside_moment" in options
        gradient = gradient / spread + 0.1 * weight if inside else gradient
        state["m"] = 0.9 * state.get("m", 0) + 0.1 * gradient
        mean = state["m"] / (1 - 0.9**step)
        return weight - 1e-3 * (mean if inside else mean / spread + 0.1 * weight)

    optimizer = assert_follows(lambda ps: FusedNovoGrad(ps, weight_decay=0.1, **options), rule)
    assert [len(norms) for norms in optimizer.param_groups[0]["exp_avg_sq"]] == [0, 3]


def peak_bytes(function):
    with torch.autograd.profiler.profile(profile_memory=True) as profile:
        function()
    events = [event for event in profile.kineto_results.events() if event.name() == "[memory]"]
    return max(itertools.accumulate(event.nbytes() for event in events))


@torch_from(1, 13)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
@isolated
def test_chunks_bound_the_temporaries_and_change_no_result(dtype):
    from apex import optimizers
    from apex.optimizers import chunks

    def train(name, options, elements):
        chunks.CHUNK_ELEMENTS = elements
        torch.manual_seed(0)
        shapes = [(50000,), (1, 2, 20000), (8, 20, 10, 10), (0,), *[(30, 30)] * 40]
        values = [torch.randn(shape) for shape in shapes]
        values[2] = values[2].contiguous(memory_format=torch.channels_last)
        parameters = [torch.nn.Parameter(value.to(dtype)) for value in values]
        optimizer = getattr(optimizers, name)(parameters, lr=0.1, weight_decay=0.1, **options)
        for parameter in parameters:
            parameter.grad = torch.randn_like(parameter)
        optimizer.step()
        peak = peak_bytes(optimizer.step)
        return peak, torch.cat([parameter.detach().flatten() for parameter in parameters])

    assert 7 * chunks.CHUNK_ELEMENTS * 4 <= 128 * 2**20
    for name, options in [
        ("FusedSGD", dict(momentum=0.9, nesterov=True)),
        ("FusedAdam", dict(adam_w_mode=False, max_grad_norm=1)),
        ("FusedLAMB", dict(adam_w_mode=False)),
        ("FusedAdagrad", {}),
        ("FusedNovoGrad", {}),
    ]:
        (most, whole), (least, cut) = (train(name, options, size) for size in (2**20, 4096))
        assert least <= 7 * 4096 * 4 < most / 4, name
        assert cut.allclose(whole, rtol=4 * torch.finfo(dtype).eps, atol=1e-4), name
