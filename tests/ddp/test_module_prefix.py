import copy

import pytest
import torch
from torch import nn
from torch.nn.parallel import DistributedDataParallel as DDP

from ..support.advice import assert_cured
from ..support.jobs import alone, run
from ..support.marks import torch_from
from ..support.training import Model, Trainer, assert_as_if_fixed, assert_untouched, values

ON = {"DDP_COMPAT_ENABLE": "module-prefix"}
SHAPES = {
    "plain": lambda model: model,
    "wrapped": DDP,
    "twice": lambda model: nn.DataParallel(nn.DataParallel(model)),
}


def resume(fixed, saved_as, loaded_as, options):
    source = Trainer(DDP(Model())).train(2).model.module
    torch.manual_seed(7)
    model = copy.deepcopy(source)
    for tensor in model.state_dict().values():
        tensor.fill_(3)
    state = (source if fixed else SHAPES[saved_as](source)).state_dict()
    keys = list(state)
    (model if fixed else SHAPES[loaded_as](model)).load_state_dict(state_dict=state, **options)
    assert list(state) == keys and int(model.norm.num_batches_tracked) == 2
    return Trainer(DDP(model.cpu())).train(2).record()


@pytest.mark.parametrize(
    "arguments",
    [("wrapped", "plain", {}), ("plain", "wrapped", {}), ("twice", "wrapped", {"strict": False})],
)
def test_loads_as_if_corrected(arguments):
    outcome = assert_as_if_fixed(resume, *arguments, **ON)
    assert outcome.said(r"module-prefix\] On rank \d, \S+test_module_prefix.py:\d+: The checkpoint")


def test_the_fault_strict_mode_and_the_fix():
    arguments = "wrapped", "plain", {}
    assert "Missing key(s)" in run(resume, False, *arguments, fails=True).output
    assert run(resume, False, *arguments, DDP_COMPAT_STRICT=1, fails=True, **ON).said("strict mode")
    assert_cured(resume, True, *arguments, **ON)


class Versioned(nn.Linear):
    _version = 7

    def _load_from_state_dict(self, state, prefix, metadata, *rest):
        self.loaded_version = metadata.get("version")
        super()._load_from_state_dict(state, prefix, metadata, *rest)


def inner_wrapper():
    saved, model = nn.Sequential(DDP(Versioned(2, 2))), nn.Sequential(Versioned(2, 2))
    model.load_state_dict(saved.state_dict())
    return values(model.parameters()) == values(saved.parameters()), model[0].loaded_version


def test_a_wrapped_part_keeps_its_version():
    assert run(inner_wrapper, ranks=1, **ON).results == [(True, 7)]


def old_weight_norm(strict, bias):
    old = nn.Sequential(nn.utils.weight_norm(nn.Linear(4, 4, bias)))
    new = nn.Sequential(nn.utils.parametrizations.weight_norm(nn.Linear(4, 4, bias)))
    new.load_state_dict(nn.DataParallel(old).state_dict(), strict)
    return torch.equal(new[0].weight, old[0].weight)


@torch_from(2, 1)
@pytest.mark.parametrize("strict, bias", [(True, True), (False, True), (False, False)])
def test_keys_that_a_layer_converts_are_loaded_too(strict, bias):
    assert alone(old_weight_norm, strict, bias, **ON)


def with_a_layer_named_module(saved_as, loaded_as):
    source, model = Versioned(2, 2), Versioned(2, 2)
    source.module, model.module = nn.Linear(2, 2), nn.Linear(2, 2)
    SHAPES[loaded_as](model).load_state_dict(SHAPES[saved_as](source).state_dict(), strict=False)
    return values(model.parameters()) == values(source.parameters()), model.loaded_version


@pytest.mark.parametrize("shapes", [("twice", "plain"), ("plain", "twice")])
def test_names_that_differ_only_by_a_layer_named_module(shapes):
    assert alone(with_a_layer_named_module, *shapes, **ON) == (True, 7)


def look_alikes():
    torch.manual_seed(0)
    own_name = nn.ModuleDict({"module": nn.Linear(2, 2), "submodule": nn.Linear(2, 2)})
    own_name.load_state_dict(copy.deepcopy(own_name).state_dict())
    layer = nn.Linear(2, 2)
    both = {**layer.state_dict(), **DDP(nn.Linear(2, 2)).state_dict()}
    layer.load_state_dict(both, strict=False)
    with pytest.raises(RuntimeError) as refused:  # more is wrong than the prefix
        Model(spare=True).load_state_dict(DDP(Model()).state_dict())
    return values(layer.parameters()), str(refused.value)


def test_other_loads_are_left_alone():
    assert_untouched(look_alikes, **ON)
