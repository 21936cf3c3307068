"""Replace an attribute so that it can be restored in any order, around others' changes."""

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Dict, List, Tuple

_MISSING = object()

_changes: "Dict[Tuple[int, str], List[Change]]" = {}  # by owner and name, oldest first


class Change:
    """Making one of these sets the attribute."""

    def __init__(self, owner: "Any", name: str, value: "Any") -> None:
        self.owner, self.name, self.value = owner, name, value
        self._previous = vars(owner).get(name, _MISSING)
        setattr(owner, name, value)
        _changes.setdefault((id(owner), name), []).append(self)

    def in_effect(self) -> bool:
        """Return whether ours is the live value, or is called by a wrapper that is."""
        live, ours, seen = vars(self.owner).get(self.name), _undecorated(self.value), set()
        while _undecorated(live) is not ours and live is not None and id(live) not in seen:
            seen.add(id(live))
            live = getattr(_undecorated(live), "__wrapped__", None)
        return _undecorated(live) is ours

    def undo(self) -> None:
        """Restore the earlier value, unless another library has since replaced ours."""
        key = id(self.owner), self.name
        stack = _changes[key]
        at = stack.index(self)
        del stack[at]
        if not stack:
            del _changes[key]
        if at < len(stack) and stack[at]._previous is self.value:
            stack[at]._previous = self._previous  # the change on top of this one restores it
        elif vars(self.owner).get(self.name, _MISSING) is not self.value:
            return
        elif self._previous is _MISSING:
            delattr(self.owner, self.name)
        else:
            setattr(self.owner, self.name, self._previous)


def _undecorated(value: "Any") -> "Any":
    return value.__func__ if isinstance(value, (classmethod, staticmethod)) else value


def original(owner: "Any", name: str) -> "Any":
    """Return what ``getattr(owner, name)`` would if no patch had replaced the attribute."""
    is_class, added = isinstance(owner, type), False
    for holder in owner.__mro__ if is_class else [owner]:
        stack = _changes.get((id(holder), name))
        value = stack[0]._previous if stack else vars(holder).get(name, _MISSING)
        if value is not _MISSING:
            return value.__get__(None, owner) if is_class and hasattr(value, "__get__") else value
        added = added or bool(stack)
    if added:
        raise AttributeError(name)
    return getattr(owner, name)  # from a metaclass, or a module's __getattr__
