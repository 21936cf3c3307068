"""On a miniature of NVIDIA's apex whose classes, like the real ones, need an extension."""

import pickle
import sys

import pytest
import torch

from ..support.jobs import alone, run
from ..support.marks import torch_from

pytestmark = torch_from(1, 10)
CLASS = "class {}:\n def __init__(self, *args, **kwargs):\n  import {}\n"
FILES = {
    "apex/__init__.py": "from . import normalization, optimizers",
    "apex/optimizers/__init__.py": "from .fused_sgd import FusedSGD",
    "apex/optimizers/fused_sgd.py": CLASS.format("FusedSGD", "amp_C"),
    "apex/normalization/__init__.py": "from .fused_layer_norm import *",
    "apex/normalization/fused_layer_norm.py": CLASS.format(
        "FusedLayerNorm", "fused_layer_norm_cuda"
    )
    + CLASS.format("FusedRMSNorm", "fused_layer_norm_cuda"),
}


@pytest.fixture(params=["with amp", "without amp"])
def folder(request, script, tmp_path):
    for name, source in FILES.items():
        script(source, name)
    if request.param == "with amp":
        script("", "apex/amp/__init__.py")
    return str(tmp_path)


def train(folder):
    sys.path.insert(0, folder)
    from apex.normalization import FusedRMSNorm
    from apex.normalization.fused_layer_norm import FusedLayerNorm
    from apex.optimizers import FusedSGD

    layers = [FusedLayerNorm(2, eps=0), FusedRMSNorm(2, eps=0)]
    if not isinstance(layers[0], torch.nn.Module):
        return "NVIDIA's"
    optimizer = FusedSGD([layer.weight for layer in layers], lr=1)
    sum(layer(torch.tensor([1.0, 7.0])).sum() for layer in layers).backward()
    optimizer.step()
    saved = pickle.dumps([layers, optimizer])
    assert b"ddp_compat" not in saved and type(pickle.loads(saved)[1]) is FusedSGD
    assert list(layers[1].state_dict()) == ["weight"]
    return [value for layer in layers for value in layer.weight.tolist()]


def test_the_standins_classes_take_their_place(folder):
    broken = run(train, folder, ranks=1, store=None, shim=False, fails=True)
    assert "No module named 'fused_layer_norm_cuda'" in broken.output
    assert alone(train, folder) == pytest.approx([2, 0, 0.8, -0.4])


def test_extensions_that_load_are_used(folder, script):
    script("", "amp_C.py")
    script("", "fused_layer_norm_cuda.py")
    assert alone(train, folder, DDP_COMPAT_STRICT=1) == "NVIDIA's"


def test_strict_raises_with_the_reason_that_an_extension_does_not_load(folder, script):
    script("raise ImportError('undefined symbol')", "fused_layer_norm_cuda.py")
    outcome = run(train, folder, ranks=1, store=None, DDP_COMPAT_STRICT=1, fails=True)
    assert outcome.codes == [1]
    assert outcome.said(r"apex-standin\] At \S*test_missing_kernels.py:\d+", "undefined symbol")
