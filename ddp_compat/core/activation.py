"""The state of one patch: it is switched on, applied as its targets load, and switched off."""

from . import imports, signals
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
    """Applies one patch. ``order`` is the patch's place in the table."""

    def __init__(self, patch: Patch, order: int) -> None:
        self.patch = patch
        self._order = order
        self._on = False
        self._named = False
        self._failure: "Optional[str]" = None
        self._applied: "Dict[Hook, Ledger]" = {}
        self._skipped: "Dict[Hook, str]" = {}
        self._waiting: "Set[Hook]" = set()

    def switch_on(self, named: bool) -> None:
        """Apply the hooks whose targets are loaded, and have the rest applied when theirs are."""
        self._on = True
        self._named = self._named or named
        for hook in self.patch.hooks:
            if hook not in self._waiting and self._is_due(hook):
                self._await_target(hook)

    def switch_off(self) -> None:
        """Undo the patch, and forget any failure."""
        self._roll_back()
        self._on = self._named = False
        self._failure = None
        self._skipped.clear()

    def state(self) -> "Tuple[str, str]":
        """Return the state and the reason for it."""
        opt_in = f"it needs --enable {self.patch.name}"
        if not self._on:
            return OFF, "disabled" if self.patch.default else opt_in
        if self._failure:
            return FAILED, self._failure
        hooks = [hook for hook in self.patch.hooks if not hook.supporting]
        if not self._named and any(hook.by_name and hook.when() is None for hook in hooks):
            return OFF, "here " + opt_in
        for ledger in self._applied.values():
            attribute = ledger.displaced()
            if attribute:
                return FAILED, f"something else has since replaced {attribute}"
        targets = sorted({hook.target for hook in hooks if hook in self._applied})
        if targets:
            return APPLIED, "to " + ", ".join(targets)
        reasons = [self._skipped[hook] for hook in hooks if hook in self._skipped]
        if reasons:
            return NOT_NEEDED, reasons[0]
        return WAITING, f"{hooks[0].target} has not been imported"

    def _is_due(self, hook: Hook) -> bool:
        wanted = self._on and not self._failure and (self._named or not hook.by_name)
        return wanted and hook not in self._applied and hook not in self._skipped

    def _await_target(self, hook: Hook) -> None:
        def arrived(module: "Any") -> None:
            self._waiting.discard(hook)
            if self._is_due(hook):
                self._apply(hook, module)

        self._waiting.add(hook)
        (imports.before_import if hook.before else imports.after_import)(hook.target, arrived)

    def _apply(self, hook: Hook, module: "Any") -> None:
        def fail(error: Exception) -> None:
            if ledger.open:  # else the error is from before a disable(), or follows another
                self._fail(error)

        ledger = self._applied[hook] = Ledger(self._order, fail)
        with ledger.contained():  # an error would otherwise fail the user's import
            try:
                reason = hook.when()
                if reason is not None:
                    raise NotNeeded(reason)
                signals.note_replaced_handlers(ledger)
                name, _, function = hook.code.partition(":")
                code = __import__("ddp_compat." + name, fromlist=[function])
                getattr(code, function)(module, ledger)
            except NotNeeded as not_needed:
                self._applied.pop(hook).undo()
                self._skipped[hook] = str(not_needed)

    def _fail(self, error: Exception) -> None:
        from .findings import FAILED, Finding, deliver

        self._failure = f"{type(error).__name__}: {error}"
        self._roll_back()
        cause = f"This patch failed and was rolled back ({self._failure})."
        fix = "The job and the other patches go on."
        deliver(Finding.here(self.patch.name, "patch-failed", cause, fix, FAILED))

    def _roll_back(self) -> None:
        while self._applied:
            self._applied.popitem()[1].undo()
