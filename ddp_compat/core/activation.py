"""The life of one patch: switched on, applied hook by hook as targets appear, switched off."""

import sys

from . import apex_kinds, imports, messages, versions
from .ledger import Ledger
from .patch import Hook, NotNeeded, Patch

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Dict, Optional, Set, Tuple

APPLIED = "applied"
WAITING = "waiting for an import"
NOT_NEEDED = "not needed"
OFF = "off"
FAILED = "failed"


class Activation:
    def __init__(self, patch: Patch) -> None:
        self.patch = patch
        self._on = False
        self._requested = False
        self._failure: "Optional[str]" = None
        self._applied: "Dict[Hook, Ledger]" = {}
        self._skipped: "Dict[Hook, str]" = {}
        self._waiting: "Set[Hook]" = set()

    def switch_on(self, requested: bool) -> None:
        self._on = True
        self._requested = self._requested or requested
        for hook in self.patch.hooks:
            if hook not in self._waiting and self._is_due(hook):
                self._await_target(hook)

    def switch_off(self) -> None:
        self._roll_back()
        self._on = self._requested = False
        self._failure = None
        self._skipped.clear()

    def state(self) -> "Tuple[str, str]":
        """The state and the reason for it."""
        if not self._on:
            return OFF, "disabled"
        if self._failure:
            return FAILED, self._failure
        opt_ins = [hook for hook in self.patch.hooks if hook.opt_in and not self._requested]
        if any(apex_kinds.installed() in hook.apex for hook in opt_ins):
            return OFF, f"with {apex_kinds.installed()} it needs --enable {self.patch.name}"
        for ledger in self._applied.values():
            attribute = ledger.displaced()
            if attribute:
                return FAILED, f"something else has since replaced {attribute}"
        hooks = [hook for hook in self.patch.hooks if not hook.supporting]
        targets = sorted({hook.target for hook in hooks if hook in self._applied})
        if targets:
            return APPLIED, "to " + ", ".join(targets)
        reasons = [self._skipped[hook] for hook in hooks if hook in self._skipped]
        if reasons:
            return NOT_NEEDED, reasons[0]
        return WAITING, f"{hooks[0].target} has not been imported"

    def _is_due(self, hook: Hook) -> bool:
        wanted = self._on and not self._failure and (self._requested or not hook.opt_in)
        return wanted and hook not in self._applied and hook not in self._skipped

    def _await_target(self, hook: Hook) -> None:
        def arrived(module: "Any") -> None:
            self._waiting.discard(hook)
            if self._is_due(hook):
                self._apply(hook, module)

        self._waiting.add(hook)
        (imports.before_import if hook.before else imports.after_import)(hook.target, arrived)

    def _apply(self, hook: Hook, module: "Any") -> None:
        ledger = Ledger()
        try:
            _check_versions(hook)
            hook.apply(module, ledger)
        except NotNeeded as reason:
            ledger.undo()
            self._skipped[hook] = str(reason)
        except Exception as error:  # it would otherwise fail the user's import
            ledger.undo()
            self._roll_back()
            self._failure = f"{type(error).__name__}: {error}"
            messages.say(
                self.patch.name,
                f"This patch failed to apply to {hook.target} and was rolled back"
                f" ({self._failure}). The other patches go on.",
            )
        else:
            self._applied[hook] = ledger

    def _roll_back(self) -> None:
        while self._applied:
            self._applied.popitem()[1].undo()


def _check_versions(hook: Hook) -> None:
    if hook.apex and apex_kinds.installed() not in hook.apex:
        raise NotNeeded(f"found {apex_kinds.installed()}")
    if hook.torch_from and not versions.torch_at_least(hook.torch_from):
        raise NotNeeded(f"it is for torch {versions.dotted(hook.torch_from)} and later")


def detected_versions() -> str:
    """Of what is imported already: asking for the status imports neither torch nor apex."""
    found = []
    if hasattr(sys.modules.get("torch"), "__version__"):
        found.append(f"torch {sys.modules['torch'].__version__}")
    if "apex" in sys.modules:
        found.append(apex_kinds.installed())
    return f" ({'; '.join(found)})" if found else ""
