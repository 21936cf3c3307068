"""Some apex.amp for the tests of amp-order: NVIDIA's, or the stand-in, or else a double."""

import importlib.machinery
import pathlib
import sys

import torch

from .marks import TORCH

_found = importlib.machinery.PathFinder.find_spec("apex")
NVIDIAS = bool(_found and _found.origin and pathlib.Path(_found.origin).with_name("amp").is_dir())
DOUBLE = not NVIDIAS and TORCH < (1, 10)  # where the stand-in cannot run


def import_amp():
    """In a rank, after the shim or without it."""
    if NVIDIAS and not torch.cuda.is_available():
        return _nvidias_on_a_cpu()
    if DOUBLE:
        sys.path.insert(0, str(pathlib.Path(__file__).with_name("double")))
    elif not NVIDIAS:
        import ddp_compat

        ddp_compat.enable("apex-standin")
    from apex import amp

    return amp


def _nvidias_on_a_cpu():
    """It wants one flag on a GPU, and tells parameters apart by their CUDA type names."""
    type_name = torch.Tensor.type

    def cuda_type_name(tensor, *args):
        return type_name(tensor, *args) if args else "torch.cuda." + type_name(tensor)[6:]

    torch.Tensor.type, torch.cuda.IntTensor = cuda_type_name, torch.IntTensor
    from apex import amp

    amp._amp_state.hard_override = True
    amp.utils.should_cache = lambda tensor: False
    return amp
