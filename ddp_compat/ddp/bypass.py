"""Training through ``.module``. DDP reduces nothing then, so ranks compare through the store.

A backward pass that bypasses the wrapper is often right: an attack, a saliency map, gradients
averaged by hand. Only weights that then differ between ranks make it a mistake.
"""

import contextlib
import inspect
import threading
from typing import Any, Callable, Dict, List, Tuple

from ..core.callsite import user_line
from ..core.ledger import Ledger
from . import checkin, drift, explain
from .peers import checksum
from .replica import Replica

_FIRST_LOOK = 50  # more than an attack or an inner loop usually takes
_NAMED_PARAMETERS = 16  # those compared one by one; the rest are compared as one
_STORE_PATIENCE_SECONDS = 2

_store_is_slow = False


def note_backward(replica: Replica, wrapper: Any) -> None:
    replica.bypasses += 1
    if not drift.is_watched(replica) or not replica.averages_gradients() or _store_is_slow:
        return
    if replica.bypass_line is None:
        replica.bypass_line = user_line()
    if replica.bypasses == 1 and replica.compared_in_bypass:
        replica.watches_bypass = False  # it came back to the wrapper, so check-ins will do
    if not replica.watches_bypass:
        return
    if replica.bypasses == _FIRST_LOOK - 1:
        _catch_next_call(replica, wrapper.module)
    elif replica.bypasses % checkin.INTERVAL == _FIRST_LOOK:
        replica.call_catcher.undo()
        replica.compared_in_bypass = True
        _compare_with_neighbours(replica)


def _catch_next_call(replica: Replica, inner: Any) -> None:
    """To name the line that calls it. A hook on the module itself would get into checkpoints."""
    key = id(inner)

    def around(original: Callable[..., Any], args: Tuple[Any, ...], kwargs: Dict[str, Any]) -> Any:
        if id(args[0]) == key:
            replica.bypass_line = user_line()
            replica.call_catcher.undo()
        return original(*args, **kwargs)

    replica.call_catcher.undo()
    replica.call_catcher = Ledger()
    if inspect.isfunction(inspect.getattr_static(type(inner), "forward")):
        replica.call_catcher.wrap(type(inner), "forward", around)


def _compare_with_neighbours(replica: Replica) -> None:
    digests = drift.digests_if_possible(replica, replica.inventory.parameters())
    if digests is None:
        return
    mine = digests[:_NAMED_PARAMETERS] + [str(checksum(digests[_NAMED_PARAMETERS:]))]
    names = [entry.name for entry in replica.inventory.trained.values()][: _NAMED_PARAMETERS + 1]
    for rank, theirs in _trade(replica, mine).items():
        differing = [at for at, pair in enumerate(zip(mine, theirs)) if pair[0] != pair[1]]
        if differing:
            replica.watches_bypass = False
            name = names[min(differing[0], len(names) - 1)]
            name += " or a later parameter" if differing[0] == _NAMED_PARAMETERS else ""
            explain.report(
                "drift",
                f"The replicas have drifted apart: {name} differs between rank"
                f" {replica.peers.rank} and rank {rank}. {drift.last_agreement(replica)}"
                f" {drift.bypass_advice(replica)}",
            )
            return


def _trade(replica: Replica, mine: List[str]) -> Dict[int, List[Any]]:
    """Post, then read: of two neighbours, the later one sees the other's note."""
    global _store_is_slow
    peers, found = replica.peers, {}
    key = f"bypass/{replica.shared_steps}/{replica.bypasses}"

    def visit_store() -> None:
        with contextlib.suppress(Exception):  # a store that is gone is no reason to stop training
            board = peers.board()
            if board is not None:
                board.post(f"{key}/{peers.rank}", {"digests": mine})
                for rank in {peers.ranks[(peers.index + side) % peers.size] for side in (-1, 1)}:
                    found[rank] = list((board.read(f"{key}/{rank}") or {}).get("digests", ()))

    visit = threading.Thread(target=visit_store, name="ddp_compat drift", daemon=True)
    visit.start()
    visit.join(_STORE_PATIENCE_SECONDS)
    _store_is_slow = visit.is_alive()
    return {} if _store_is_slow else found
