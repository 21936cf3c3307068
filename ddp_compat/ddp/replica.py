"""All that is known of one live wrapper on this rank. None of it is stored on the wrapper."""

import weakref
from typing import Any, Callable, Dict, List, Optional, Tuple

from torch import Tensor

from ..core.ledger import Ledger
from ..torch_api import ddp
from .inventory import Changes, Inventory
from .listener import Listener
from .peers import Peers
from .second_look import SecondLook


class Replica:
    def __init__(self, wrapper: Any, peers: Peers, sends_buffers: bool) -> None:
        self.wrapper: Callable[[], Any] = weakref.ref(wrapper)
        self.peers = peers
        self.sends_buffers = sends_buffers
        self.comm_hook: Optional[ddp.CommHook] = None

        self.steps = 0  # backward passes that DDP reduced
        self.shared_steps = 0  # those that every rank is known to have taken too
        self.counts_until = 0  # the last of those before the next check-in
        self.thread = 0  # of the last forward pass
        self.collectives_before: Optional[int] = None  # the group's count, at that pass

        self.agreed_at = 0  # the last step at which the replicas were seen equal
        self.watches_drift = True
        self.frozen_digests: Dict[str, Tuple[Any, str]] = {}  # name -> weak reference, digest
        self.second_look: Optional[SecondLook] = None  # for a check-in on the next step
        self.watches_bypass = True
        self.compared_in_bypass = False
        self.bypasses = 0  # backward passes since a forward pass last went through the wrapper
        self.ran_backward = False  # since that forward pass
        self.bypass_line: Optional[str] = None
        self.call_catcher = Ledger()

        self.listener = Listener()
        self.bind(wrapper)

    def bind(self, wrapper: Any, trained: Optional[List[Tensor]] = None) -> None:
        """Start afresh with the reducer that the wrapper now has."""
        self.reducer_id = id(wrapper.reducer)
        self.inventory = Inventory(wrapper, trained)
        self.listener.close()
        self.listener.listen_to([self.inventory.first.parameter])
        self.hears_all = False
        if ddp.allows_unused(wrapper):  # then any one parameter may be the only one used
            self.hear_all()
        self.armed = False  # the reducer will act on the next backward pass
        self.mid_reduction = False  # a further backward pass is to finish this step
        self.routine = False  # a glance will do before the next forward pass
        self.glanced = False  # and did, for the step now under way
        self.can_be_routine = ddp.raise_unless_complete is not None  # until a step is split
        self.reviewed = False  # the model was checked for the forward pass now under way
        self.changes: Optional[Changes] = None  # as of that check
        self.owed: Optional[Changes] = None  # to repair if the next backward pass trains
        self.lays_out_buckets = False  # the reducer is new, and has yet to settle its buckets
        self.static_lacks: Optional[List[str]] = None  # parameters frozen at its first step
        self.cast_since_review = False
        self.buffer_dtypes = ddp.dtypes_of_sent_buffers(wrapper)  # as of the last training pass
        self.cast_history = 0  # a checksum of those since the last check-in that lost something
        # For each tensor that casts have left changed, the dtype that would undo that, or None.
        self.cast_traces: Dict[Tuple[int, int], Any] = {}
        self.latest_cast_line: Optional[str] = None
        self.cast_line: Optional[str] = None  # of a cast that the other ranks have not been told of

    def averages_gradients(self) -> bool:
        """Under a hook that may not, as in local SGD, the replicas are meant to differ."""
        return self.comm_hook is None or self.comm_hook.averages()

    def close(self) -> None:
        self.listener.close()
        self.call_catcher.undo()
        self.drop_second_look()

    def drop_second_look(self) -> bool:
        """Returns whether there was one."""
        look, self.second_look = self.second_look, None
        if look is not None:
            look.close()
        return look is not None

    def hear_all(self) -> None:
        self.hears_all = True
        self.listener.listen_to(self.inventory.parameters())

    def shared_tensors(self, wrapper: Any) -> List[Tensor]:
        """What wrapping afresh would take from rank 0."""
        named = ddp.named_parameters(wrapper)
        named += ddp.named_buffers(wrapper) if self.sends_buffers else []
        return [tensor for _, tensor in named] + ddp.delayed_parameters(wrapper)
