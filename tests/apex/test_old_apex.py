"""On a miniature of an old apex that leans on torch as it did, and on NVIDIA's where importable."""

import sys

import pytest
import torch

from ..support.apex import NVIDIAS, import_amp
from ..support.jobs import alone, run
from ..support.marks import TORCH

FILES = {
    "apex/__init__.py": "from . import amp",
    "apex/amp/__init__.py": "from . import utils",
    "apex/amp/names.py": "from torch._six import container_abcs, string_classes",
    "apex/amp/utils.py": """
        import torch

        def get_cuda_version():
            return tuple(map(int, torch.version.cuda.split(".")))

        def is_backend(thing):
            return isinstance(thing, torch.nn.backends.backend.FunctionBackend)

        def cached_cast(cast, tensor, cache):
            if tensor in cache and cache[tensor].requires_grad:
                cache[tensor].grad_fn.next_functions[1]
            elif tensor not in cache or torch.is_grad_enabled():
                cache[tensor] = cast(tensor)
            return cache[tensor]
    """,
}


def use(folder, part):
    sys.path.insert(0, folder)
    from apex.amp import utils

    try:
        if part == "six":
            from apex.amp import names

            return isinstance("", names.string_classes) and isinstance(
                {}, names.container_abcs.Mapping
            )
        if part == "cache":
            weight, cache = torch.ones(1, requires_grad=True), {}
            with torch.no_grad():
                utils.cached_cast(torch.Tensor.half, weight, cache)
            first, second = (utils.cached_cast(torch.Tensor.half, weight, cache) for _ in range(2))
            return first is second and first.requires_grad
        if part == "cuda":
            return utils.get_cuda_version() >= (9,)
        return not utils.is_backend(torch)
    except (ImportError, IndexError, AttributeError):
        return False


@pytest.mark.parametrize(
    "part, broken",
    [
        ("six", TORCH >= (1, 9)),
        ("cache", TORCH >= (1, 10)),
        ("backend", TORCH >= (1, 3)),
        ("cuda", torch.version.cuda is None),
    ],
)
def test_mended(script, tmp_path, part, broken):
    for name, source in FILES.items():
        script(source, name)
    assert alone(use, str(tmp_path), part, shim=False) is not broken
    assert alone(use, str(tmp_path), part) is True
    strict = run(use, str(tmp_path), part, ranks=1, store=None, DDP_COMPAT_STRICT=1, fails=broken)
    assert strict.codes == [int(broken)], strict.output
    assert ("RuntimeError: [ddp_compat old-apex]" in strict.output) is broken


def has_six():
    with pytest.raises(ImportError):
        from torch._six import container_abcs  # noqa: F401
    return True


@pytest.mark.skipif(TORCH < (1, 9), reason="torch has it")
def test_nothing_is_supplied_unless_apex_is_imported():
    assert alone(has_six, DDP_COMPAT_DISABLE="old-torch")


def o1_with_a_recurrent_layer():
    model = torch.nn.LSTM(2, 2)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    amp = import_amp()
    amp.initialize(model, optimizer, opt_level="O1", verbosity=0)
    with amp.scale_loss(torch.sin(torch.ones(1, requires_grad=True)).sum(), optimizer) as scaled:
        scaled.backward()
    optimizer.step()
    return amp._amp_state.loss_scalers[0].loss_scale()


@pytest.mark.skipif(not NVIDIAS, reason="needs NVIDIA's apex")
def test_nvidias_o1_starts():
    assert alone(o1_with_a_recurrent_layer) == 65536
