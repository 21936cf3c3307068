"""The public functions, over every patch that ``ddp_compat/patches`` holds."""

import os

from . import messages, settings
from .activation import Activation, detected_versions

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Dict, Iterable, List

_activations: "Dict[str, Activation]" = {}


class PatchStatus:
    """One line of ``status()``."""

    def __init__(self, name: str, state: str, why: str) -> None:
        self.name, self.state, self.why = name, state, why

    def __repr__(self) -> str:
        return f"PatchStatus(name={self.name!r}, state={self.state!r}, why={self.why!r})"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, PatchStatus) and vars(self) == vars(other)


def _patches() -> "Dict[str, Activation]":
    if not _activations:
        # pkgutil would list the folder too, at several times the cost of this whole package.
        folder = os.path.join(os.path.dirname(os.path.dirname(__file__)), "patches")
        for filename in sorted(os.listdir(folder)):
            stem, extension = os.path.splitext(filename)
            if extension == ".py" and stem.isidentifier() and not stem.startswith("_"):
                patch = __import__("ddp_compat.patches." + stem, fromlist=["PATCH"]).PATCH
                _activations[patch.name] = Activation(patch)
    return _activations


def resolve(names: "Iterable[str]", allow_all: bool = False) -> "List[str]":
    """Names as typed, in their canonical form. An unknown one is a ValueError."""
    known = list(_patches())
    resolved = [name for text in names for name in settings.parse_names(str(text))]
    for name in resolved:
        if name not in known and not (allow_all and name == settings.ALL):
            raise ValueError(f"unknown patch {name!r}; the patches are {', '.join(known)}")
    return known if settings.ALL in resolved else resolved


def enable(*names: str) -> None:
    """Enable the named patches, or with no names the defaults."""
    for name in resolve(names) if names else _patches():
        _patches()[name].switch_on(requested=bool(names))


def disable(*names: str) -> None:
    """Disable the named patches, or with no names all of them."""
    for name in reversed(resolve(names or [settings.ALL], allow_all=True)):
        _patches()[name].switch_off()


def status() -> "Dict[str, PatchStatus]":
    """The state of each patch and the reason for it, by name."""
    detected = detected_versions()
    states = {name: activation.state() for name, activation in _patches().items()}
    return {name: PatchStatus(name, state, why + detected) for name, (state, why) in states.items()}


def enable_from_environment() -> None:
    """A name in ENABLE outranks ``all`` in DISABLE, but not itself in DISABLE."""
    enabled, disabled = settings.names_in(settings.ENABLE), settings.names_in(settings.DISABLE)
    for variable, names in ((settings.ENABLE, enabled), (settings.DISABLE, disabled)):
        for name in names:
            try:
                resolve([name], allow_all=variable == settings.DISABLE)
            except ValueError as error:
                messages.say("settings", f"Ignored in {variable}: {error}.")
    for name, activation in _patches().items():
        if name not in disabled and (name in enabled or settings.ALL not in disabled):
            activation.switch_on(requested=name in enabled)
