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
        self.undone = False
        self._previous = vars(owner).get(name, _MISSING)
        setattr(owner, name, value)
        _changes.setdefault((id(owner), name), []).append(self)

    def in_effect(self) -> bool:
        """Return whether ours is the live value, or is called by a wrapper that is."""
        live, seen = vars(self.owner).get(self.name), set()
        while live is not self.value and live is not None and id(live) not in seen:
            seen.add(id(live))
            live = getattr(live, "__wrapped__", None)
        return live is self.value

    def undo(self) -> None:
        """Restore the earlier value now, or once the changes on top of this one are undone."""
        self.undone = True
        key = id(self.owner), self.name
        stack = _changes.get(key, [])
        while stack and stack[-1].undone:
            if vars(self.owner).get(self.name, _MISSING) is not stack[-1].value:
                return  # it is another library's now
            previous = stack.pop()._previous
            if previous is _MISSING:
                delattr(self.owner, self.name)
            else:
                setattr(self.owner, self.name, previous)
        if not stack:
            _changes.pop(key, None)


def original(owner: "Any", name: str) -> "Any":
    """Return what ``getattr(owner, name)`` would if no patch had replaced the attribute."""
    first = next((c for c in _changes.get((id(owner), name), ()) if not c.undone), None)
    if first is None:
        return getattr(owner, name)
    value = first._previous
    if value is _MISSING and isinstance(owner, type):
        return getattr(super(owner, owner), name)
    if value is _MISSING:
        raise AttributeError(name)
    binds = isinstance(owner, type) and hasattr(value, "__get__")
    return value.__get__(None, owner) if binds else value
