"""This is the code of the rows for NumPy."""

import importlib
from functools import partial
from typing import Any, Optional

from ..core.arguments import Args, Call, Kwargs

numpy: Any = importlib.import_module("numpy")  # not a dependency, so its types may be absent

NINF, PZERO, NZERO = float("-inf"), 0.0, -0.0
sctypes = {
    "int": [numpy.int8, numpy.int16, numpy.int32, numpy.int64],
    "uint": [numpy.uint8, numpy.uint16, numpy.uint32, numpy.uint64],
    "float": [numpy.float16, numpy.float32, numpy.float64, numpy.longdouble],
    "complex": [numpy.complex64, numpy.complex128, numpy.clongdouble],
    "others": [bool, object, bytes, str, numpy.void],
}


class _Casts:
    def __getitem__(self, dtype: Any) -> Call:
        return lambda values: numpy.asarray(values).astype(dtype)


cast = _Casts()


def asscalar(a: Any) -> Any:
    """Return the only element."""
    return a.item()


def alen(a: Any) -> int:
    """Return the length, which for a scalar is 1."""
    return len(a if isinstance(a, (list, tuple, str, dict)) else numpy.atleast_1d(a))


def asfarray(a: Any, dtype: Any = float) -> Any:
    """Return an array of this type if it is a floating one, and else of float64."""
    return numpy.asarray(a, dtype if numpy.issubdtype(dtype, numpy.inexact) else float)


def in1d(ar1: Any, ar2: Any, *args: Any, **kwargs: Any) -> Any:
    """Return a flat mask of the elements that are in ``ar2``."""
    return numpy.isin(ar1, ar2, *args, **kwargs).ravel()


def msort(a: Any) -> Any:
    """Sort along the first axis."""
    return numpy.sort(a, axis=0)


def issubclass_(arg1: Any, arg2: Any) -> bool:
    """Answer as ``issubclass``, but with False for what is not a class."""
    return isinstance(arg1, type) and issubclass(arg1, arg2)


def of_objects(original: Call, args: Args, kwargs: Kwargs) -> Optional[Call]:
    """Make an array of objects, unless a type was asked for."""
    if len(args) != 1 or kwargs.get("dtype") is not None:
        return None
    return partial(original, *args, **dict(kwargs, dtype=object))


def copy_if_needed(original: Call, args: Args, kwargs: Kwargs) -> Call:
    """Pass the value that now means what False did."""
    return partial(original, *args, **dict(kwargs, copy=None))


def from_bytes(original: Call, args: Args, kwargs: Kwargs) -> Call:
    """Copy the bytes into a new array."""
    data = args[0].encode() if isinstance(args[0], str) else args[0]
    keywords = {name: value for name, value in kwargs.items() if name != "sep"}
    return lambda: numpy.frombuffer(data, *args[1:3], **keywords).copy()


def with_list(original: Call, args: Args, kwargs: Kwargs) -> Optional[Call]:
    """Collect the arrays first."""
    if not args or not hasattr(args[0], "__iter__"):
        return None
    return lambda: original(list(args[0]), *args[1:], **kwargs)


def with_new_keywords(original: Call, args: Args, kwargs: Kwargs) -> Call:
    """Rename the keywords."""
    renamed = {"interpolation": "method", "newshape": "shape"}
    return partial(original, *args, **{renamed.get(k, k): value for k, value in kwargs.items()})


def with_integer_count(original: Call, args: Args, kwargs: Kwargs) -> Call:
    """Cut the fraction off the number of samples."""
    if "num" in kwargs:
        return partial(original, *args, **dict(kwargs, num=int(kwargs["num"])))
    return partial(original, *args[:2], int(args[2]), *args[3:], **kwargs)
