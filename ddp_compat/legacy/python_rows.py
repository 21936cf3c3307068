"""This is the table of legacy-python: the standard library since 3.6, Pillow and PyYAML."""

import sys

from .rows import Behaviour, Name, Table, moved

_ABCS = """
    AsyncGenerator AsyncIterable AsyncIterator Awaitable Callable Collection Container Coroutine
    Generator Hashable ItemsView Iterable Iterator KeysView Mapping MappingView MutableMapping
    MutableSequence MutableSet Reversible Sequence Set Sized ValuesView
"""

_NAMES = [
    *moved("collections", "collections.abc", _ABCS),
    Name("inspect:getargspec", ".python_code:getargspec", "Use inspect.getfullargspec."),
    Name("inspect:ArgSpec", ".python_code:ArgSpec", "Use inspect.FullArgSpec."),
    Name("fractions:gcd", ".python_code:gcd", "Use math.gcd, whose result is never negative."),
    Name("time:clock", ".python_code:clock", "Use time.perf_counter or time.process_time."),
    *moved("base64", "base64", "encodestring=encodebytes decodestring=decodebytes"),
    Name("threading:Thread.isAlive", "threading:Thread.is_alive"),
    Name("configparser:SafeConfigParser", "configparser:ConfigParser"),
    Name("configparser:RawConfigParser.readfp", "configparser:RawConfigParser.read_file"),
    Name("imp:", ".imp_module:", "Use importlib."),
    *moved("PIL.Image", "PIL.Image", "ANTIALIAS=LANCZOS LINEAR=BILINEAR CUBIC=BICUBIC"),
]

_BEHAVIOURS = [
    Behaviour(
        r"Population must be a sequence",
        "Up to Python 3.10 random.sample took a set, or the keys of a dict.",
        "Pass sorted(population).",
        "random:sample random:Random.sample",
        ".python_code:sample_of_set",
    ),
    Behaviour(
        r"The only supported seed types are",
        "Up to Python 3.10 random.seed took anything that has a hash.",
        "Convert the seed with int() or hash().",
        "random:seed random:Random.seed",
        ".python_code:seed_with_hash",
    ),
    Behaviour(
        r"shuffle\(\) (takes 2 positional arguments but 3|got an unexpected .* 'random')",
        "Up to Python 3.10 random.shuffle took its source of randomness as an argument.",
        "Use random.Random(seed).shuffle(x).",
        "random:shuffle",
        ".python_code:shuffle_with",
    ),
    Behaviour(
        r"float(32|64)?' object cannot be interpreted as an integer",
        "Up to Python 3.11 random.randint and random.randrange took floats without a fraction.",
        "Convert the bounds with int().",
        "random:randrange random:Random.randrange",
        ".python_code:with_integer_bounds",
        near="randrange|randint",
    ),
    Behaviour(
        r"__init__\(\) got an unexpected keyword argument 'encoding'",
        "Up to Python 3.8 json.loads took an encoding, and ignored it.",
        "Leave it out.",
        "json:loads",
        ".python_code:without_encoding",
        near=r"\bloads\b",
    ),
    Behaviour(
        r"\bload\(\) missing 1 required positional argument: 'Loader'",
        "Before PyYAML 6, yaml.load used FullLoader unless told otherwise.",
        "Use yaml.safe_load, or pass Loader=yaml.FullLoader.",
        "yaml:load",
        ".python_code:with_full_loader",
    ),
    Behaviour(
        r"invalid mode: '\w?U\w?'",
        "Python 3.11 has removed the mode U of open, which changed nothing.",
        "Leave the U out.",
    ),
    Behaviour(
        r"No module named 'distutils'",
        "Python 3.12 has removed distutils.",
        "Install setuptools, which supplies it.",
    ),
    Behaviour(
        r"No module named 'pkg_resources'",
        "pkg_resources was a part of setuptools, which has dropped it or is not installed.",
        'Install "setuptools<81".',
    ),
]
if sys.version_info < (3, 11):
    _BEHAVIOURS.append(
        Behaviour(
            r"Function has keyword-only parameters or annotations",
            "getargspec refuses annotations and keyword-only parameters, which torch has gained.",
            "Use inspect.getfullargspec.",
            "inspect:getargspec",
            ".python_code:despite_annotations",
        )
    )

TABLE = Table("legacy-python", _NAMES, _BEHAVIOURS)
