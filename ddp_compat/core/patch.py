"""What a patch is: a name, and the hooks that it runs as their targets are imported."""

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable, Optional, Sequence

    from .ledger import Ledger
    from .versions import Release


class NotNeeded(Exception):
    """Raised by a hook that finds nothing to mend, with the reason."""


class Hook:
    """Call ``apply(module, ledger)`` once ``target`` is imported, if the versions fit.

    ``apex`` lists the kinds of installation (see ``apex_kinds``) that the hook is for.
    ``before`` runs it just ahead of the import, with no module.
    ``opt_in`` runs it only if the user asked for the patch by name.
    ``supporting`` marks one that mends nothing, and so has no bearing on the patch's status.
    """

    def __init__(
        self,
        target: str,
        apply: "Callable[[Any, Ledger], None]",
        torch_from: "Optional[Release]" = None,
        apex: "Sequence[str]" = (),
        before: bool = False,
        opt_in: bool = False,
        supporting: bool = False,
    ) -> None:
        self.target = target
        self.apply = apply
        self.torch_from = torch_from
        self.apex = apex
        self.before = before
        self.opt_in = opt_in
        self.supporting = supporting


class Patch:
    def __init__(self, name: str, *hooks: Hook) -> None:
        self.name = name
        self.hooks = hooks
