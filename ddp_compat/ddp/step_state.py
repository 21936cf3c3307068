"""This file knows where a wrapper is in its training step."""

import enum
from threading import get_ident


class Phase(enum.Enum):
    IDLE = "no forward pass since the last backward pass"
    FORWARD = "a forward pass has begun, and has not armed the reducer"
    ARMED = "the reducer will act on the next backward pass"
    REDUCING = "a backward pass reached a part of the model, and another is to finish the step"


IDLE, FORWARD, ARMED, REDUCING = Phase


class StepState:
    """Only these methods change the state. Others read it."""

    def __init__(self) -> None:
        self.phase = IDLE
        self.steps = 0  # backward passes that DDP reduced
        self.training_passes = 0  # forward passes in training mode that armed the reducer
        self.thread = 0  # of the latest forward pass
        self.evaluating = False  # that pass was without gradients
        self._forward_seen = False

    def is_idle(self) -> bool:
        """Return whether a backward pass now would have bypassed the wrapper."""
        return self.phase is IDLE

    def is_armed(self) -> bool:
        """Return whether the reducer is waiting for gradients."""
        return self.phase is ARMED or self.phase is REDUCING

    def awaits_further_backward(self) -> bool:
        """Return whether an earlier backward pass left the step unfinished."""
        return self.phase is REDUCING

    def begin_forward(self) -> bool:
        """Enter a forward pass that records gradients; return whether the reducer is armed."""
        self.thread, self.evaluating, self._forward_seen = get_ident(), False, True
        if self.phase is IDLE:
            self.phase = FORWARD
        return self.phase is not FORWARD

    def begin_evaluation(self) -> None:
        """Enter a forward pass that does not."""
        self.evaluating = True

    def arm(self, training: bool) -> bool:
        """Note that the reducer is being armed; return whether we saw the forward pass begin.

        A subclass may have a forward pass of its own.
        """
        seen = self._forward_seen
        if not seen:
            self.begin_forward()
        self.phase, self._forward_seen = ARMED, False
        self.training_passes += training
        return seen

    def disarm(self) -> None:
        """Note that the wrapper has a new reducer, which nothing has armed."""
        if self.is_armed():
            self.phase = FORWARD

    def leave_unfinished(self) -> None:
        """Note that the reducer still lacks some gradients."""
        self.phase = REDUCING

    def end_backward(self, reduced: bool) -> None:
        """Finish a backward pass, which was a step if DDP reduced it."""
        self.phase = IDLE
        self.steps += reduced
