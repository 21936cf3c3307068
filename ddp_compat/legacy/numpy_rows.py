"""This is the table of legacy-numpy. It comes from comparing NumPy 1.19 and 1.24 with 2.4."""

from .rows import Behaviour, Name, Table, moved

_RENAMED = """
    float_=float64 complex_=complex128 cfloat=complex128 singlecomplex=complex64
    longfloat=longdouble longcomplex=clongdouble clongfloat=clongdouble
    string_=bytes_ bytes0=bytes_ unicode_=str_ str0=str_ bool8=bool_ int0=intp uint0=uintp
    object0=object_ void0=void Inf=inf Infinity=inf infty=inf PINF=inf NaN=nan NAN=nan
    alltrue=all sometrue=any product=prod cumproduct=cumprod round_=round trapz=trapezoid
    mat=asmatrix row_stack=vstack typeDict=sctypeDict
"""
_WRITTEN_OUT = {
    "NINF": "-numpy.inf",
    "PZERO": "0.0",
    "NZERO": "-0.0",
    "asscalar": "a.item()",
    "alen": "len(a)",
    "asfarray": "numpy.asarray(a, dtype=float)",
    "in1d": "numpy.isin(a, b).ravel()",
    "msort": "numpy.sort(a, axis=0)",
    "issubclass_": "issubclass",
    "sctypes": "the scalar types by name",
    "cast": "numpy.asarray(a, dtype)",
}
_PRIVATE_NOW = """
    arraypad arraysetops function_base histograms index_tricks nanfunctions polynomial shape_base
    twodim_base type_check ufunclike utils
"""

_NAMES = [
    *moved("numpy", "builtins", "bool int float complex object str long=int unicode=str"),
    *moved("numpy", "numpy", _RENAMED),
    *moved("numpy", "numpy.exceptions", "AxisError ComplexWarning RankWarning TooHardError"),
    *moved("numpy", "numpy.exceptions", "VisibleDeprecationWarning ModuleDeprecationWarning"),
    *moved("numpy", "numpy.char", "chararray compare_chararrays"),
    *moved("numpy", "numpy.lib.npyio", "DataSource"),
    *moved("numpy.lib", "numpy", "pad"),
    *(Name(f"numpy:{name}", f"{name}:", f"Import {name}.") for name in ("math", "warnings")),
    *(Name(f"numpy:{n}", f".numpy_code:{n}", f"Use {new}.") for n, new in _WRITTEN_OUT.items()),
    *(
        Name(f"numpy.lib.{name}:", f"numpy.lib._{name}_impl:", "Import from numpy itself.")
        for name in _PRIVATE_NOW.split()
    ),
]

_BEHAVIOURS = [
    Behaviour(
        r"The requested array has an inhomogeneous shape",
        "The rows differ in length. Up to NumPy 1.23 that gave an array of objects.",
        "If it is meant, pass dtype=object.",
        "numpy:array numpy:asarray",
        ".numpy_code:of_objects",
    ),
    Behaviour(
        r"Unable to avoid copy while creating an array",
        "Before NumPy 2, copy=False made a copy where one was needed.",
        "Use numpy.asarray.",
        "numpy:array",
        ".numpy_code:copy_if_needed",
    ),
    Behaviour(
        r"The binary mode of fromstring is removed",
        "numpy.fromstring used to read binary data.",
        "Use numpy.frombuffer(...).copy().",
        "numpy:fromstring",
        ".numpy_code:from_bytes",
    ),
    Behaviour(
        r"arrays to stack must be passed as a .sequence",
        "NumPy used to stack the items of a generator.",
        "Pass a list.",
        "numpy:stack numpy:vstack numpy:hstack numpy:dstack numpy:column_stack",
        ".numpy_code:with_list",
    ),
    Behaviour(
        r"(percentile|quantile)\(\) got an unexpected keyword argument 'interpolation'"
        r"|reshape\(\) got an unexpected keyword argument 'newshape'",
        "NumPy has renamed this keyword.",
        "Write method for interpolation, and shape for newshape.",
        "numpy:percentile numpy:quantile numpy:nanpercentile numpy:nanquantile numpy:reshape",
        ".numpy_code:with_new_keywords",
    ),
    Behaviour(
        r"float(32|64)?'>? (object )?cannot be (safely )?interpreted as an integer",
        "Up to NumPy 1.17 linspace took a float as its number of samples.",
        "Convert it with int().",
        "numpy:linspace",
        ".numpy_code:with_integer_count",
        near="linspace",
    ),
    # The rest concern methods of ndarray, which Python does not let us change.
    Behaviour(
        r"'numpy\.ndarray' object has no attribute '(tostring|ptp|itemset|newbyteorder)'"
        r"|`(ptp|itemset|newbyteorder)` was removed from the ndarray class",
        "NumPy 2 has removed this method.",
        "Use a.tobytes(), numpy.ptp(a), a[i] = x or a.view(a.dtype.newbyteorder()), or install"
        " numpy<2.",
    ),
    Behaviour(
        r"only 0-dimensional arrays can be converted to Python scalars",
        "float() and int() need an array of no dimensions. They used to take any of one element.",
        "If it has one element, use .item().",
    ),
    Behaviour(
        r"OverflowError: Python integer -?\d+ out of bounds for u?int\d+",
        "Before NumPy 2, this number wrapped round or widened the array's type.",
        "Convert the array with .astype(int) first, or install numpy<2.",
    ),
]

TABLE = Table("legacy-numpy", _NAMES, _BEHAVIOURS, scripts_only=True)
