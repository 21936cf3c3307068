"""O1's dtypes, operation by operation. CUDA's rules are checked on fake tensors."""

import contextlib
import sys
import warnings

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.checkpoint import checkpoint

from ...support.marks import gpus, torch_from, torchscript
from ...support.standin import isolated, needs_standin

pytestmark = [*needs_standin, torch_from(2, 4)]
devices = pytest.mark.parametrize(
    "device", ["cpu", "fake", "rehearsed", pytest.param("cuda", marks=gpus(1))]
)
HALF, FLOAT = torch.float16, torch.float32

# A call has a function's name, then the shape of each tensor, or "labels", or a plain value.
V, M, B = (3,), (3, 3), (3, 3, 3)
CONVOLUTIONS = {
    f"conv{kind}{dimensions}d": [(3,) * (dimensions + 2)] * 2
    for kind in ("", "_transpose")
    for dimensions in (1, 2, 3)
}
CALLS = {
    **CONVOLUTIONS,
    **dict.fromkeys(
        "addcdiv addcmul addmm margin_ranking_loss triplet_margin_loss".split(), [M, M, M]
    ),
    **dict.fromkeys("cross_entropy nll_loss multi_margin_loss".split(), [M, "labels"]),
    **dict.fromkeys("cumprod cumsum group_norm log_softmax softmax softmin".split(), [M, 1]),
    **dict.fromkeys(
        """
        atan2 binary_cross_entropy_with_logits bmm cosine_similarity dist hinge_embedding_loss
        kl_div l1_loss matmul mse_loss poisson_nll_loss smooth_l1_loss soft_margin_loss
        """.split(),
        [B, B],
    ),
    **dict.fromkeys("linear mm multilabel_soft_margin_loss".split(), [M, M]),
    **dict.fromkeys("mv prelu".split(), [M, V]),
    **dict.fromkeys("cross dot".split(), [V, V]),
    **dict.fromkeys("interpolate local_response_norm pow".split(), [B, 2]),
    "addbmm": [M, B, B],
    "addmv": [V, M, V],
    "addr": [M, V, V],
    "baddbmm": [B, B, B],
    "bilinear": [M, M, B],
    "conv_tbc": [B, B, V],
    "cosine_embedding_loss": [M, M, V],
    "ctc_loss": [B, "label rows", [3, 3, 3], [1, 1, 1]],
    "grid_sample": [(1, 1, 3, 3), (1, 3, 3, 2)],
    "layer_norm": [M, [3]],
    "multilabel_margin_loss": [M, "label rows"],
    "renorm": [M, 2, 0, 1],
}


@contextlib.contextmanager
def o1_on(device, **options):
    """Yield the name of the device, for which O1 is on."""
    from apex import amp
    from torch._subclasses import FakeTensorMode

    fake = device == "fake"
    if device == "rehearsed":
        sys.modules["ddp_compat"].enable("cpu")
    if fake:
        torch.cuda.amp.common.amp_definitely_not_available = lambda: False
    device = "cpu" if device == "cpu" else "cuda"
    with FakeTensorMode() if fake else contextlib.ExitStack():
        handle = amp.handle.start_casting([device], **options)
        yield device
    handle._deactivate()


def call(function, name, device, *dtypes):
    """The first tensor has the first dtype, and the others the last."""
    arguments = []
    for given in CALLS.get(name, [M]):
        if isinstance(given, tuple):
            given = torch.ones(given, device=device, dtype=dtypes[-1 if arguments else 0])
        elif isinstance(given, str):
            given = torch.ones(V if given == "labels" else M, device=device, dtype=torch.long)
        arguments.append(given)
    try:
        return function(*arguments).dtype
    except RuntimeError as error:
        return str(error)


@devices
@isolated
def test_every_listed_function_gives_apexs_dtype(device):
    from apex.amp.lists import functional_overrides, torch_overrides

    warnings.simplefilter("ignore")
    rows = [
        (getattr(owner, name), name, expected)
        for owner, lists in (
            (F, functional_overrides),
            (torch, torch_overrides),
            (torch.Tensor, torch_overrides),
        )
        for kind, expected in (("FP16_FUNCS", HALF), ("FP32_FUNCS", FLOAT))
        for name in getattr(lists, kind)
        if owner is not torch.Tensor or hasattr(owner, name)
        if device != "fake" or name not in ("ctc_loss", "grid_sample")  # they need a real device
    ]
    assert len(rows) > 100
    with o1_on(device) as device:
        found = [
            (name, given, call(function, name, device, *given), expected)
            for function, name, expected in rows
            for given in ([HALF], [FLOAT], [HALF, FLOAT])
        ]
        for name in "addcdiv addcmul atan2 bilinear cross dot".split():
            for given, expected in (([HALF], HALF), ([HALF, FLOAT], FLOAT)):
                function = getattr(F if name == "bilinear" else torch, name)
                found.append((name, given, call(function, name, device, *given), expected))
        half, single = (torch.ones(M, device=device, dtype=dtype) for dtype in (HALF, FLOAT))
        widened = [half**2, 2**half, half + single, half.cpu(), torch.cat([half, single])]
        widened += [half.var(0), half.std(1, keepdim=True), half.norm(1, dim=0), half.sum((0, 1))]
        assert [result.dtype for result in widened] == [FLOAT] * len(widened)
        kept = [single @ single, half.relu(), half.mean(), half * half, torch.stack([half, half])]
        assert [result.dtype for result in kept] == [HALF] * len(kept)
        assert single.double().sum().dtype == single.double().mm(single.double()).dtype
    wrong = [row for row in found if row[2] != row[3]]
    assert not wrong, "\n".join(map(str, wrong))


@devices
@isolated
def test_binary_cross_entropy_refuses_only_half_input(device):
    warnings.simplefilter("error")
    for allow_banned in (False, True):
        with o1_on(device, allow_banned=allow_banned) as name:
            single = torch.full((2,), 0.5, device=name)
            assert nn.BCELoss()(single, single).dtype == FLOAT
            if allow_banned:
                assert nn.BCELoss()(single.half(), single).dtype == FLOAT
            else:
                with pytest.raises(NotImplementedError, match="BCEWithLogitsLoss"):
                    nn.BCELoss()(single.half(), single)


@isolated
def test_a_registered_sigmoid_lets_binary_cross_entropy_through_until_deactivated():
    from apex import amp

    stock = torch.sigmoid, torch.Tensor.cpu, torch.autograd.backward
    amp.register_float_function(torch, "sigmoid")
    model = amp.initialize(nn.Sequential(nn.Linear(1, 1), nn.Sigmoid()), verbosity=0)
    assert nn.BCELoss()(model(torch.ones(1)), torch.ones(1)).dtype == FLOAT
    amp._amp_state.handle._deactivate()
    assert (torch.sigmoid, torch.Tensor.cpu, torch.autograd.backward) == stock
    assert model[0](torch.ones(1)).dtype == FLOAT and not amp._amp_state.handle.is_active()
    with torch.autocast("cpu", HALF):
        assert torch.ones(2, dtype=HALF).var().dtype == HALF


@pytest.mark.parametrize("device", ["cpu", "fake"])
@isolated
def test_a_script_can_move_a_name_between_the_lists(device):
    from apex import amp

    amp.lists.functional_overrides.FP32_FUNCS.remove("softmax")
    amp.lists.functional_overrides.FP16_FUNCS.append("softmax")
    with o1_on(device) as device:
        assert F.softmax(torch.ones(2, device=device), 0).dtype == HALF


@pytest.mark.parametrize("device", ["cpu", "rehearsed", pytest.param("cuda", marks=gpus(1))])
@isolated
def test_recurrent_layers_and_cells_are_half(device):
    with o1_on(device) as device:
        for kind in ("RNN", "GRU", "LSTM", "RNNCell", "GRUCell", "LSTMCell"):
            layer = getattr(nn, kind)(2, 2).to(device)
            output = layer(torch.ones(3, 2, device=device))[0]
            output.sum().backward()
            assert (output.dtype, next(layer.parameters()).grad.dtype) == (HALF, FLOAT), kind


class Product(torch.autograd.Function):
    seen = []

    @staticmethod
    def forward(context, value, weight):
        context.save_for_backward(value)
        return value.mm(weight)

    @staticmethod
    def backward(context, gradient):
        (value,) = context.saved_tensors
        Product.seen.append(value.mm(value).dtype)
        return None, value.t().mm(gradient.to(Product.seen[-1]))


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=gpus(1))])
@isolated
def test_backward_is_cast_where_it_is_written_by_hand_and_nowhere_else(device):
    from apex import amp

    weight = torch.ones(1, 1, device=device, requires_grad=True)
    fine = torch.full((1, 1), 1 + 2**-20, device=device)  # 1 in half precision

    def in_float32(weight):
        with amp.disable_casts():
            return fine.mm(weight)

    with o1_on(device):
        Product.apply(fine, weight).sum().backward()
        loss = Product.apply(fine, weight).sum()
        with amp.disable_casts():
            loss.backward()
        assert Product.seen == [HALF, FLOAT]
        assert torch.autograd.grad(in_float32(weight), weight)[0].equal(fine)
        for reentrant in (True, False):
            weight.grad = None
            checkpoint(in_float32, weight, use_reentrant=reentrant).backward()
            assert weight.grad.equal(fine)


@isolated
def test_a_gradient_penalty_inside_the_block():
    from apex import amp

    model = nn.Linear(1, 1, bias=False)
    nn.init.constant_(model.weight, 3)
    optimizer = torch.optim.SGD(model.parameters(), lr=1)
    amp.initialize(model, optimizer, loss_scale=4, verbosity=0)
    value = torch.ones(1, 1, requires_grad=True)
    (slope,) = torch.autograd.grad(model(value).sum(), value, create_graph=True)
    with amp.scale_loss(slope.pow(2).sum(), optimizer) as scaled:
        assert model(value).dtype == HALF
        scaled.backward()
    assert model.weight.grad.item() == 6


def gated(value):
    return F.softmax(torch.sigmoid(value), 0).sum()


@torchscript
@isolated
def test_torchscript_and_the_compiler_go_on_working():
    from apex import amp

    amp.register_float_function(torch, "sigmoid")
    amp.init()
    assert torch.jit.script(gated)(torch.ones(2)).item() == 1
    value = torch.ones(2, 2, requires_grad=True)
    torch.compile(lambda value: value.mm(value).exp().sum(), backend="aot_eager")(value).backward()
    assert value.grad.flatten().tolist() == pytest.approx([4 * torch.e**2] * 4, rel=1e-2)
