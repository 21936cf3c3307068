"""A record of what was changed, so that it can be undone and checked."""

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable, Dict, List, Optional, Tuple

    Around = Callable[[Callable[..., Any], Tuple[Any, ...], Dict[str, Any]], Any]

_MISSING = object()

# Wrappers that were undone while something else sat on top of them, and what each replaced.
_buried: "List[Tuple[Any, Any]]" = []


class _Change:
    def __init__(self, owner: "Any", name: str, value: "Any") -> None:
        self.owner, self.name, self.value = owner, name, value
        self.previous = vars(owner).get(name, _MISSING)
        setattr(owner, name, value)

    def in_effect(self) -> bool:
        """Ours is the live attribute, or is called by a wrapper that is."""
        import inspect

        live = vars(self.owner).get(self.name)
        return inspect.unwrap(live, stop=lambda link: link is self.value) is self.value

    def undo(self) -> None:
        if vars(self.owner).get(self.name) is not self.value:
            _buried.append((self.value, self.previous))
            return
        previous = self.previous
        while True:
            entry = next((entry for entry in _buried if entry[0] is previous), None)
            if entry is None:
                break
            _buried[:] = [other for other in _buried if other is not entry]
            previous = entry[1]
        if previous is _MISSING:
            delattr(self.owner, self.name)
        else:
            setattr(self.owner, self.name, previous)


class Ledger:
    """The changes of one hook. It is used once: after ``undo`` its wrappers only pass calls on."""

    def __init__(self) -> None:
        self.open = True
        self._changes: "List[_Change]" = []
        self._cleanups: "List[Callable[[], object]]" = []
        self._relied_on: "List[Ledger]" = []

    def set(self, owner: "Any", name: str, value: "Any") -> None:
        self._changes.append(_Change(owner, name, value))

    def wrap(
        self,
        owner: "Any",
        name: str,
        around: "Around",
        also_in: "Any" = None,
        adapt: "Optional[Callable[[Any, Any], Any]]" = None,
    ) -> None:
        """Route calls through ``around(original, args, kwargs)``.

        ``also_in`` is a second module that exports the same function. ``adapt(wrapper, original)``
        returns what to install. The wrapper is a plain function because torch.compile and
        TorchScript skip wrapt's proxies, and pickle fails on them.
        """
        import functools

        original = getattr(owner, name)

        @functools.wraps(original)
        def wrapper(*args: "Any", **kwargs: "Any") -> "Any":
            if self.open:
                return around(original, args, kwargs)
            return original(*args, **kwargs)

        for extra in ("cache_clear", "cache_info"):  # lru_cache's, which wraps() leaves out
            if hasattr(original, extra):
                setattr(wrapper, extra, getattr(original, extra))
        replacement = adapt(wrapper, original) if adapt else wrapper
        self.set(owner, name, replacement)
        if getattr(also_in, name, None) is original:
            self.set(also_in, name, replacement)

    def on_undo(self, cleanup: "Callable[[], object]") -> None:
        self._cleanups.append(cleanup)

    def rely_on(self, shared: "Ledger") -> None:
        """Count changes shared with other patches when checking, but leave undoing to them."""
        self._relied_on.append(shared)

    def displaced(self) -> "Optional[str]":
        """The name of an attribute that something else has since replaced, if there is one."""
        for ledger in [self] + self._relied_on:
            for change in ledger._changes:
                if not change.in_effect():
                    return f"{getattr(change.owner, '__name__', change.owner)}.{change.name}"
        return None

    def undo(self) -> None:
        self.open = False
        while self._changes:
            self._changes.pop().undo()
        while self._cleanups:
            self._cleanups.pop()()
