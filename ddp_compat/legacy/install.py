"""Apply a table: serve its names where they are missing, and redo its calls where they raise."""

import collections
import functools
import importlib
import re
import sys
import warnings
from types import FrameType
from typing import Any, Callable, Dict, List, Optional, Set, Tuple, Union

from ..core.arguments import Args, Call, Kwargs
from ..core.callsite import Line, module_of, user_frame, user_line
from ..core.ledger import MEANT_FOR_THE_USER, Ledger
from ..core.missing import ABSENT, serve_attributes, serve_modules
from ..torch_api import removed
from .rows import Behaviour, Name, Table, resolve, split

Row = Union[Name, Behaviour]

applied: Set[str] = set()  # the patches that are in effect
_load = functools.lru_cache(maxsize=None)(resolve)
# An import hook on these would need wrapt, or would be needed by the hook's own imports.
_IMPORTED_NOW = ("collections", "inspect", "math", "random", "time")


def _source_of(row: Name) -> Any:
    try:
        return _load(row.source)
    except (ImportError, AttributeError):  # this release has neither the old name nor the new
        return ABSENT


class Installer:
    """This applies one table through one ledger, and reports each line that relies on it."""

    def __init__(self, table: Table, ledger: Ledger) -> None:
        self.table, self.ledger = table, ledger
        self._reported: Set[Tuple[Row, Line]] = set()

    def install(self) -> None:
        """Change each module of the table, now or when it is imported."""
        applied.add(self.table.patch)
        self.ledger.on_undo(lambda: applied.discard(self.table.patch))
        modules = {row.path[:-1]: row for row in self.table.names if row.path.endswith(":")}
        serve_modules(modules, lambda name, frame: self._module(modules[name], frame), self.ledger)
        names: Dict[str, Dict[str, Name]] = collections.defaultdict(dict)
        for row in self.table.names:
            owner, name = split(row.path)
            if name:
                names[owner][name] = row
        calls: Dict[str, List[Behaviour]] = collections.defaultdict(list)
        for behaviour in self.table.behaviours:
            for path in behaviour.paths.split():
                calls[path].append(behaviour)
        for owner, rows in names.items():
            self._once_imported(owner, functools.partial(self._add_names, rows=rows))
        for path, behaviours in calls.items():
            owner, name = split(path)
            self._once_imported(owner, functools.partial(self._redo, name=name, rows=behaviours))

    def _once_imported(self, path: str, change: Callable[[Any], None]) -> None:
        def arrived(module: Any, _: Ledger) -> None:
            for name in filter(None, attributes.split(".")):
                module = getattr(module, name, None)
            if module is not None:
                change(module)

        name, _, attributes = path.partition(":")
        if name in _IMPORTED_NOW:
            importlib.import_module(name)
        self.ledger.after_import(name, arrived)

    def wrap(self, owner: Any, name: str, around: Call) -> None:
        """Route a function's calls through ``around``."""
        self.ledger.wrap(owner, name, around)

    def is_stub(self, function: Any) -> bool:
        """Return whether a function that exists does nothing but say that it was removed."""
        return False

    def reporting(self, row: Name) -> Call:
        """Return a function that reports the row and calls its source."""

        def restored(*args: Any, **kwargs: Any) -> Any:
            self.report(row)
            return _load(row.source)(*args, **kwargs)

        restored.__name__ = restored.__qualname__ = split(row.path)[1]
        return restored

    def report(self, row: Row) -> None:
        """Deliver a finding for the user's current line, unless it has had this one."""
        line = user_line()
        if (row, line) not in self._reported:
            from ..core.findings import SUPPLIED, Finding, deliver

            kind = "removed-name" if isinstance(row, Name) else "removed-behaviour"
            deliver(Finding.here(self.table.patch, kind, row.cause, row.fix, SUPPLIED, at=line))
            self._reported.add((row, line))

    def wanted(self, frame: FrameType, importing: bool) -> bool:
        """Return False for an installed package that only tests for a name, as it works today."""
        from ..core import guards

        asker = guards.caller(frame)
        if user_frame(asker) is asker or removed.acts_for_compiled_code(module_of(asker)):
            return True
        if importing:
            looks = guards.only_looks_for_module(frame)
            return not looks and not guards.survives(asker, ModuleNotFoundError)
        return not guards.probes_attribute(asker)

    def _source(self, row: Name, frame: FrameType, importing: bool) -> Any:
        source = _source_of(row) if self.wanted(frame, importing) else ABSENT
        if source is not ABSENT:
            self.report(row)
        return source

    def _module(self, row: Name, frame: FrameType) -> Any:
        def fill(module: Any) -> None:
            vars(module).update(item for item in vars(source).items() if item[0][:2] != "__")

        source = self._source(row, frame, importing=True)
        return source if source is ABSENT else fill

    def _add_names(self, owner: Any, rows: Dict[str, Name]) -> None:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # a name that is only deprecated stays as it is
            present = {name: getattr(owner, name, ABSENT) for name in rows}
        missing = {name for name in rows if present[name] is ABSENT}
        for name, row in rows.items():
            is_set = self.is_stub(present[name]) or (name in missing and isinstance(owner, type))
            if is_set and _source_of(row) is not ABSENT:
                value = self.reporting(row) if callable(_source_of(row)) else _Constant(self, row)
                self.ledger.set(owner, name, value)

        def find(name: str, frame: FrameType) -> Any:
            return self._source(rows[name], frame, importing=False)

        if missing and not isinstance(owner, type):
            serve_attributes(owner, missing, find, self.ledger)

    def _redo(self, owner: Any, name: str, rows: List[Behaviour]) -> None:
        seen: List[Tuple[Behaviour, type]] = []  # the rows to ask first, and what they raised

        def around(original: Call, args: Args, kwargs: Kwargs) -> Any:
            for row, kind in seen:
                call = self._old_call(row, kind, original, args, kwargs)
                if call is not None:
                    return call()
            try:
                return original(*args, **kwargs)
            except Exception as error:
                if getattr(error, MEANT_FOR_THE_USER, None):
                    raise
                for row in rows:
                    if re.search(row.error, str(error)):
                        call = self._old_call(row, type(error), original, args, kwargs)
                        if call is not None:
                            if row.ahead and (row, type(error)) not in seen:
                                seen.append((row, type(error)))
                            break
                else:
                    raise
            return call()

        if hasattr(owner, name):
            self.wrap(owner, name, around)

    def _old_call(
        self, row: Behaviour, kind: type, original: Call, args: Args, kwargs: Kwargs
    ) -> Optional[Callable[[], Any]]:
        call: Optional[Callable[[], Any]] = _load(row.redo)(original, args, kwargs)
        if call is None:
            return None
        from ..core.guards import caller, survives

        asker = caller(sys._getframe(1), "torch.overrides", "torch._tensor")
        if user_frame(asker) is not asker and (self.table.scripts_only or survives(asker, kind)):
            return None  # a package that works today may rely on the error
        self.report(row)
        return call


class _Constant:
    """This is a restored attribute of instances, which they can still assign."""

    def __init__(self, installer: Installer, row: Name) -> None:
        self._installer, self._row = installer, row

    def __get__(self, instance: Any, owner: type) -> Any:
        if instance is not None:
            self._installer.report(self._row)
        return _load(self._row.source)
