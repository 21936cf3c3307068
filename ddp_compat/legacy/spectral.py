"""Fourier transforms that keep real and imaginary parts in a last dimension of size 2."""

from typing import Any, Optional, Sequence

import torch

from ..core.arguments import Call, by_name
from .rules import OldCall, refused


def _options(signal_ndim: int, normalized: bool) -> Any:
    return {"dim": tuple(range(-signal_ndim, 0)), "norm": "ortho" if normalized else "backward"}


def _from_pairs(pairs: Any) -> Any:
    if pairs.size(-1) != 2:
        raise RuntimeError(f"Expected a last dimension of size 2, but got {tuple(pairs.shape)}")
    return torch.complex(pairs[..., 0], pairs[..., 1])


def _to_pairs(values: Any) -> Any:
    return torch.view_as_real(values.clone(memory_format=torch.contiguous_format))


def fft(input: Any, signal_ndim: int, normalized: bool = False) -> Any:
    """Transform a complex signal."""
    return _to_pairs(torch.fft.fftn(_from_pairs(input), **_options(signal_ndim, normalized)))


def ifft(input: Any, signal_ndim: int, normalized: bool = False) -> Any:
    """Invert ``fft``."""
    return _to_pairs(torch.fft.ifftn(_from_pairs(input), **_options(signal_ndim, normalized)))


def rfft(input: Any, signal_ndim: int, normalized: bool = False, onesided: bool = True) -> Any:
    """Transform a real signal."""
    transform = torch.fft.rfftn if onesided else torch.fft.fftn
    return _to_pairs(transform(input, **_options(signal_ndim, normalized)))


def irfft(
    input: Any,
    signal_ndim: int,
    normalized: bool = False,
    onesided: bool = True,
    signal_sizes: Optional[Sequence[int]] = None,
) -> Any:
    """Invert ``rfft``. Without ``signal_sizes``, half of a spectrum gives an odd length."""
    spectrum = _from_pairs(input)
    sizes = list(spectrum.shape[-signal_ndim:])
    if signal_sizes:
        sizes = list(signal_sizes)
    elif onesided:
        sizes[-1] = 2 * sizes[-1] - 1
    return torch.fft.irfftn(spectrum, sizes, **_options(signal_ndim, normalized)).contiguous()


@refused(
    "torch:stft",
    "Use torch.view_as_real(torch.stft(..., return_complex=True)).",
    r"stft requires the return_complex parameter",
    hot=True,
)
def stft(original: Call, *args: Any, **options: Any) -> OldCall:
    """stft used to return real and imaginary parts in a last dimension of size 2."""
    given = by_name(original, args, options) or {}
    tensors = [each for each in given.values() if torch.is_tensor(each)]
    if given.pop("return_complex", None) is not None or any(t.is_complex() for t in tensors):
        return None
    return (lambda: torch.view_as_real(original(**given, return_complex=True))) if given else None


@refused(
    "torch:istft",
    "Pass it torch.view_as_complex(input).",
    r"istft requires a complex-valued input",
    hot=True,
)
def istft(original: Call, input: Any, *rest: Any, **options: Any) -> OldCall:
    """istft used to take real and imaginary parts in a last dimension of size 2."""
    if not input.is_floating_point() or input.shape[-1:] != (2,):
        return None
    return lambda: original(_from_pairs(input), *rest, **options)
