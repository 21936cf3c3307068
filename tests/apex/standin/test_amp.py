import copy
import io
import pickle

import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader, Dataset

from ...support.marks import gpus, posix, torch_from
from ...support.standin import isolated, needs_standin

pytestmark = needs_standin
every_level = pytest.mark.parametrize("level", ["O0", "O1", "O2", "O3"])
INF = float("inf")


class Dot(nn.Module):
    """The gradient of its weight is its input, exactly, in any precision."""

    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(torch.tensor([2.0, 4.0]))

    def forward(self, value):
        return (self.weight * value).sum()


class Setup:
    def __init__(self, level, wrap=lambda optimizer: optimizer, device="cpu", **options):
        from apex import amp

        self.amp, self.model = amp, Dot().to(device)
        self.optimizer = wrap(torch.optim.SGD(self.model.parameters(), lr=1, momentum=0.5))
        options.setdefault("loss_scale", "dynamic")
        options.setdefault("max_loss_scale", 256.0)
        given = self.model, self.optimizer
        assert amp.initialize(*given, opt_level=level, verbosity=0, **options) == given

    def backward(self, value=0.25, **options):
        loss = self.model(torch.full((2,), value, device=self.model.weight.device))
        with self.amp.scale_loss(loss, self.optimizer, **options) as scaled:
            scaled.backward()

    def step(self, *values, **options):
        self.optimizer.zero_grad()
        for value in values:
            self.backward(value, **options)
        self.optimizer.step()
        return self.model.weight.tolist()

    def gradient(self):
        return next(self.amp.master_params(self.optimizer)).grad.tolist()

    def scale(self, loss_id=0):
        return self.amp._amp_state.loss_scalers[loss_id]._loss_scale


@every_level
@isolated
def test_unscaled_after_each_block_unless_delayed(level):
    setup = Setup(level)
    setup.backward()
    assert setup.gradient() == [0.25, 0.25]
    setup.backward(delay_unscale=True)
    setup.backward()
    assert setup.gradient() == [0.75, 0.75]


@every_level
@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=gpus(1))])
@isolated
def test_an_overflow_skips_one_step_and_halves_the_scale_once(level, device):
    setup = Setup(level, device=device)
    assert setup.step(INF, 0.25, 0.25) == [2, 4] and setup.scale() == 128
    assert setup.step(0.25) == [1.75, 3.75]


@isolated
def test_scales_grow_within_bounds_and_each_loss_has_its_own():
    setup = Setup("O1", num_losses=2, min_loss_scale=100.0)
    for _ in range(2):
        setup.step(INF, loss_id=1)
    assert (setup.scale(0), setup.scale(1)) == (256, 100)
    nearly = {"loss_scale": 200.0, "unskipped": 1999}
    setup.amp.load_state_dict({"loss_scaler0": nearly, "loss_scaler1": nearly})
    setup.step(0.25)
    assert setup.amp.state_dict() == {
        "loss_scaler0": {"loss_scale": 256.0, "unskipped": 0},
        "loss_scaler1": nearly,
    }


@isolated
def test_a_static_scale_skips_nothing():
    setup = Setup("o1 ", loss_scale="128")
    assert setup.step(INF) == [-INF, -INF] and setup.scale() == 128


@every_level
@isolated
def test_a_block_that_raises_leaves_nothing_scaled_twice(level):
    setup = Setup(level)
    setup.backward()
    with pytest.raises(MemoryError), setup.amp.scale_loss(torch.ones(()), setup.optimizer):
        raise MemoryError
    setup.backward()
    assert setup.gradient() == [0.5, 0.5]


@isolated
def test_o2_keeps_updates_too_small_for_half_and_takes_new_groups():
    setup = Setup("O2")
    setup.optimizer.param_groups[0].update(momentum=0, lr=2**-12)
    late = nn.Parameter(torch.ones(1, dtype=torch.float16))
    setup.optimizer.add_param_group({"params": late})
    for _ in range(64):
        weights = setup.step(0.25)
    assert weights == [2 - 2**-8, 4 - 2**-8] and setup.model.weight.dtype == torch.float16
    assert [p.dtype for p in setup.amp.master_params(setup.optimizer)] == [torch.float32] * 2


@every_level
@isolated
def test_resumes_from_a_checkpoint_of_plain_float32(level):
    first = Setup(level)
    first.step(0.25)
    saved = io.BytesIO()
    torch.save(
        [first.model.state_dict(), first.optimizer.state_dict(), first.amp.state_dict()], saved
    )
    assert b"apex" not in saved.getvalue() and b"ddp_compat" not in saved.getvalue()
    expected = first.step(0.5)
    model, optimizer, scalers = torch.load(io.BytesIO(saved.getvalue()))
    assert model["weight"].dtype == torch.float32
    second = Setup(level)
    second.optimizer.load_state_dict(optimizer)
    second.model.load_state_dict(model)
    second.amp.load_state_dict(scalers)
    assert second.step(0.5) == expected


@every_level
@pytest.mark.parametrize("earlier", [True, False])
@isolated
def test_schedulers_keep_working(level, earlier):
    import warnings

    def schedule(optimizer):
        schedulers.append(torch.optim.lr_scheduler.StepLR(optimizer, 1, 0.5))
        return optimizer

    warnings.simplefilter("error")
    schedulers = []
    setup = Setup(level, schedule) if earlier else Setup(level)
    if not earlier:
        schedule(setup.optimizer)
    setup.step(0.25)
    schedulers[0].step()
    assert setup.step(0.25) == [1.75 - 0.1875, 3.75 - 0.1875]


@pytest.mark.parametrize("level", ["O1", "O2"])
@pytest.mark.parametrize("earlier", [True, False])
@isolated
def test_larc_on_either_side_of_initialize(level, earlier):
    from apex.parallel.LARC import LARC

    setup = Setup(level, LARC) if earlier else Setup(level)
    if not earlier:
        setup.optimizer = LARC(setup.optimizer)
    assert setup.step(INF) == [2, 4]
    assert setup.step(1.0) == pytest.approx([2 - 0.02 * 10**0.5, 4 - 0.02 * 10**0.5], abs=2e-3)


@torch_from(2, 4)
@pytest.mark.parametrize("level, norm", [("O2", torch.float32), ("O3", torch.float16)])
@isolated
def test_model_cast(level, norm):
    from apex import amp

    model = amp.initialize(nn.Sequential(nn.Linear(2, 2), nn.BatchNorm1d(2)), opt_level=level)
    assert (model[0].weight.dtype, model[1].weight.dtype) == (torch.float16, norm)
    assert model(torch.eye(2)).dtype == torch.float32
    twin = copy.deepcopy(model)
    nn.init.constant_(twin[1].bias, 100)
    assert twin(torch.eye(2)).min() > 90 > model(torch.eye(2)).max()
    saved = pickle.dumps(model)
    assert b"ddp_compat" not in saved and b"apex" not in saved
    assert pickle.loads(saved).state_dict().keys() == model.state_dict().keys()


def product_type(device="cpu"):
    return torch.mm(torch.eye(2, device=device), torch.eye(2, device=device)).dtype


class Probe(Dataset):
    def __len__(self):
        return 1

    def __getitem__(self, index):
        return str(product_type())


@posix
@isolated
def test_o1_reaches_beyond_forward_but_not_the_step_or_workers():
    class Probing(torch.optim.SGD):
        def step(self):
            return product_type()

    setup = Setup("O1", lambda plain: Probing(plain.param_groups, lr=1))
    assert product_type() != torch.float32
    assert setup.optimizer.step() == torch.float32
    with setup.amp.disable_casts():
        assert product_type() == torch.float32
    loader = DataLoader(Probe(), None, num_workers=1, multiprocessing_context="fork")
    assert list(loader) == ["torch.float32"] and product_type() != torch.float32


@gpus(1)
@isolated
def test_o1_on_cuda_leaves_the_cpu_alone():
    Setup("O1", device="cuda")
    assert (product_type("cuda"), product_type("cpu")) == (torch.float16, torch.float32)


@isolated
def test_o1_never_uses_stale_weights():
    from apex import amp

    model = amp.initialize(nn.Linear(1, 1, bias=False), verbosity=0)
    for value in (1.0, 2.0):
        nn.init.constant_(model.weight, value)
        with torch.no_grad():
            assert model(torch.ones(1, 1)).item() == value
        assert model(torch.ones(1, 1)).requires_grad


@isolated
def test_decorators_and_registration():
    import types

    from apex import amp

    def dtypes(*tensors):
        return [tensor.dtype for tensor in tensors]

    library = types.SimpleNamespace(dtypes=dtypes, product=torch.mm)
    amp.register_half_function(library, "dtypes")
    amp.register_float_function(library, "product")
    single = torch.eye(2)
    assert library.dtypes is dtypes and amp.half_function(dtypes)(single) == [torch.float32]
    amp.initialize(Dot(), verbosity=0)
    half = single.to(product_type())
    assert library.dtypes(single, single.long()) == [half.dtype, torch.int64]
    assert library.product(half, half).dtype == torch.float32
    assert amp.promote_function(dtypes)(half, single) == [torch.float32] * 2
    assert amp.promote_function(dtypes)(half, half) == [half.dtype] * 2


@isolated
def test_the_handle_of_the_old_api():
    from apex import amp

    model = Dot()
    optimizer = torch.optim.SGD(model.parameters(), lr=1)
    with amp.init().scale_loss(model(torch.ones(2)), optimizer) as scaled:
        scaled.backward()
    assert scaled.item() == 6 * 65536 and model.weight.grad.tolist() == [1, 1]


@isolated
def test_refusals():
    from apex import amp

    with pytest.raises(RuntimeError, match="before"), amp.scale_loss(torch.ones(1), None):
        pass
    with pytest.raises(RuntimeError, match="letter O"):
        amp.initialize(Dot(), opt_level="01")
    with pytest.raises(RuntimeError, match="master_weights"):
        amp.initialize(Dot(), master_weights=True)
    with pytest.raises(RuntimeError, match="already float16"):
        amp.initialize(Dot().half())
    with pytest.raises(RuntimeError, match="once"):
        amp.initialize(Dot(), Setup("O0").optimizer, opt_level="O2")


@isolated
def test_disabled():
    setup = Setup("O2", enabled=False)
    assert setup.step(0.25) == [1.75, 3.75] and setup.model.weight.dtype == torch.float32


@pytest.mark.parametrize("level", ["O1", "O2"])
@isolated
def test_one_host_synchronisation_and_no_kernel_for_each_parameter(level):
    from apex import amp

    model = nn.ParameterList([nn.Parameter(torch.ones(2)) for _ in range(50)])
    optimizer = torch.optim.SGD(model.parameters(), lr=1)
    amp.initialize(model, optimizer, opt_level=level, verbosity=0)
    block = amp.scale_loss(sum(parameter.sum() for parameter in model) / 64, optimizer)
    block.__enter__().backward()
    reads = []
    for name in ("__bool__", "__float__", "item", "tolist"):
        read = getattr(torch.Tensor, name)
        setattr(torch.Tensor, name, lambda tensor, read=read: reads.append(read) or read(tensor))
    with torch.autograd.profiler.profile() as profile:
        block.__exit__(None, None, None)
    calls = [event.name for event in profile.function_events if event.cpu_parent is None]
    assert len([name for name in calls if "empty" not in name]) < 20
    assert len(reads) == 1


@every_level
@isolated
def test_a_second_initialize_changes_nothing_but_the_scale(level):
    setup = Setup(level)
    setup.step(0.25)
    setup.amp.initialize(setup.model, setup.optimizer, opt_level=level, loss_scale=8, verbosity=0)
    assert setup.step(0.25) == [1.375, 3.375] and setup.scale() == 8
    setup.optimizer = torch.optim.SGD(setup.model.parameters(), lr=1)
    setup.amp.initialize(setup.model, setup.optimizer, opt_level=level, loss_scale=8, verbosity=0)
    assert setup.step(0.25) == [1.125, 3.125]


@isolated
def test_a_second_level_takes_the_place_of_the_first():
    from apex import amp

    model = amp.initialize(nn.Identity(), opt_level="O0", verbosity=0)
    amp.initialize(model, opt_level="O3", cast_model_outputs=torch.float64, verbosity=0)
    assert model(torch.tensor([1 + 2**-20])).dtype == torch.float64
    with pytest.raises(RuntimeError, match="already float16"):
        amp.initialize(Setup("O2").model, opt_level="O1")


@isolated
def test_a_disabled_handle_leaves_an_enabled_amp_alone():
    setup = Setup("O1")
    handle, loss = setup.amp.init(enabled=False), torch.ones(())
    with handle.scale_loss(loss, setup.optimizer) as scaled:
        assert scaled is loss and not handle.is_active()
    handle._deactivate()
    assert product_type() != torch.float32
