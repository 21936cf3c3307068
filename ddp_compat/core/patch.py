"""The rows of the table of patches."""

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Callable, Optional

    Condition = Callable[[], Optional[str]]


class NotNeeded(Exception):
    """A hook raises this, with the reason, when it finds nothing to repair."""


class Hook:
    """Call ``code``, named as ``"package.module:function"``, once ``target`` has been imported.

    The function takes the imported module and a ``Ledger``.

    ``when`` returns the reason not to call it, or None.
    ``before`` calls it just ahead of the import, with None for the module.
    ``by_name`` calls it only if the user named the patch or one of its groups.
    ``supporting`` marks a hook that repairs nothing, and so has no bearing on the status.
    """

    def __init__(
        self,
        target: str,
        code: str,
        when: "Condition" = lambda: None,
        before: bool = False,
        by_name: bool = False,
        supporting: bool = False,
    ) -> None:
        self.target = target
        self.code = code
        self.when = when
        self.before = before
        self.by_name = by_name
        self.supporting = supporting


class Patch:
    """A patch is a name, a line for ``--help``, and hooks. ``default=False`` makes it opt-in."""

    def __init__(self, name: str, summary: str, *hooks: Hook, default: bool = True) -> None:
        self.name = name
        self.summary = summary
        self.hooks = hooks
        self.default = default
