"""These Fourier transforms keep real and imaginary parts in a last dimension of size 2."""

from typing import Any, Optional, Sequence

import torch

from ..core.arguments import Args, Call, Kwargs

_RETURN_COMPLEX = 9  # its place among the arguments of stft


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


def real_stft(original: Call, args: Args, kwargs: Kwargs) -> Optional[Call]:
    """Return pairs if the input is real and the caller did not choose."""
    signal = args[0] if args else kwargs.get("input")
    chosen = args[_RETURN_COMPLEX] if len(args) > _RETURN_COMPLEX else kwargs.get("return_complex")
    tensors = [each for each in (*args, *kwargs.values()) if torch.is_tensor(each)]
    if chosen is not None or signal is None or any(each.is_complex() for each in tensors):
        return None
    keywords = dict(kwargs, return_complex=True)
    return lambda: torch.view_as_real(original(*args[:_RETURN_COMPLEX], **keywords))


def real_istft(original: Call, args: Args, kwargs: Kwargs) -> Optional[Call]:
    """Take pairs."""
    keywords = dict(kwargs)
    pairs = args[0] if args else keywords.pop("input", None)
    if not torch.is_tensor(pairs) or not pairs.is_floating_point() or pairs.shape[-1:] != (2,):
        return None
    return lambda: original(_from_pairs(pairs), *args[1:], **keywords)
