"""These are the row types of the tables.

A path is ``module:attribute``. It is a module if it ends with the colon, and it is relative to
this package if it starts with a dot.
"""

import functools
import importlib
import re
from typing import Any, List, NamedTuple, Sequence, Tuple


def resolve(path: str) -> Any:
    """Import what a path names."""
    module, _, attributes = path.partition(":")
    start = importlib.import_module(module, __package__)
    return functools.reduce(getattr, filter(None, attributes.split(".")), start)


def split(path: str) -> Tuple[str, str]:
    """Return the path of the module or class that holds an attribute, and the attribute's name."""
    module, _, attributes = path.partition(":")
    owner, _, name = attributes.rpartition(".")
    return f"{module}:{owner}", name


def dotted(path: str) -> str:
    """Return a path as a script writes it."""
    return path.replace("builtins:", "").replace(":", ".").rstrip(".")


class Name(NamedTuple):
    """This is a removed attribute or module, and the path of what stands in for it.

    ``advice`` is needed unless the script can simply name ``source``. For an attribute of a class,
    ``classes`` is a pattern for the names of the classes that inherit it.
    """

    path: str
    source: str
    advice: str = ""
    classes: str = r"\w+"

    @property
    def cause(self) -> str:
        return f"{dotted(self.path)} has been removed."

    @property
    def fix(self) -> str:
        return self.advice or f"Use {dotted(self.source)}."

    @property
    def error(self) -> str:
        """Return a pattern for the errors of a script that uses the name."""
        owner, name = split(self.path)
        module = re.escape(owner.partition(":")[0])
        if not name:
            return f"No module named '{module}'"
        if not owner.endswith(":"):
            stub = rf"Tensor\.{name}\(\) (got an unexpected|takes)"  # it has fewer parameters
            return f"'({self.classes})' (object )?has no attribute '{name}'|{stub}"
        patterns = [f"module '{module}' has no attribute '{name}'"]
        patterns += [f"cannot import name '{name}' from '{module}'"]
        if module == "numpy":
            patterns += [rf"`np\.{name}` was removed"]
        if module == "torch":
            patterns += [rf"is now removed((?!torch\.)[\s\S])*torch\.(linalg\.)?{name}\b"]
        return "|".join(patterns)


def moved(old: str, new: str, names: str) -> List[Name]:
    """Return rows for names, each ``name`` or ``old=new``, that have moved between two modules."""
    pairs = [name.partition("=") for name in names.split()]
    return [Name(f"{old}:{name}", f"{new}:{today or name}") for name, _, today in pairs]


class Behaviour(NamedTuple):
    """This is a call that used to work, and now raises an error that matches ``error``.

    ``paths`` lists the functions. ``redo`` is the path of a function that takes the original, the
    arguments and the keywords. It returns a function that does what the call used to do, or None
    if that is not certain. ``ahead`` says that it returns None for every call that works today,
    so that it can be asked first, which spares an exception in every step.

    A row without ``paths`` is only explained. Where ``error`` has other causes too, ``near`` is a
    pattern that the failing line, or the name of a function in the traceback, must hold.
    """

    error: str
    cause: str
    fix: str
    paths: str = ""
    redo: str = ""
    ahead: bool = False
    near: str = ""


class Table(NamedTuple):
    """These are the rows of one patch.

    With ``scripts_only``, behaviour is not restored for installed packages.
    """

    patch: str
    names: Sequence[Name]
    behaviours: Sequence[Behaviour]
    scripts_only: bool = False
