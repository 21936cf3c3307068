"""A thread that looks in on training now and then. While steps finish, it only reads a counter."""

import atexit
import contextlib
import itertools
import sys
import threading
import time
from typing import Any, Callable, Dict, Optional, Tuple

import torch.distributed as dist

from ...core import messages, settings
from ...core.arguments import by_name
from ...core.wrapping import hidden_from_warnings
from ...ddp import registry
from ...launch.address import Address, Unusable, resolve
from . import table
from .poll import Poll
from .position import GPU, NOTHING, REPAIR, GpuProgress, Position, position_of

_LOOKS_TO_ANSWER = 4

_generations = itertools.count()  # of the default group, which every rank makes equally often
_watchdog: Optional["_Watchdog"] = None


@hidden_from_warnings
def around_init(init: Callable[..., Any], args: Tuple[Any, ...], kwargs: Dict[str, Any]) -> Any:
    result = init(*args, **kwargs)
    start(by_name(init, args, kwargs))
    return result


def start(arguments: Optional[Dict[str, Any]] = None) -> None:
    global _watchdog
    stop()
    address: Optional[Address] = None
    with contextlib.suppress(Unusable, ValueError):
        address = None if arguments is None else resolve(arguments)
    if dist.is_initialized() and dist.get_world_size() > 1:
        _watchdog = _Watchdog(Poll(address, next(_generations)))
        with contextlib.suppress(RuntimeError):  # out of threads: train unwatched
            _watchdog.start()


@atexit.register
def stop() -> None:
    """A thread that is inside torch when the interpreter ends can abort the process."""
    if _watchdog is not None and _watchdog.is_alive():
        _watchdog.stopped.set()
        _watchdog.join(timeout=1)


class _Watchdog(threading.Thread):
    def __init__(self, poll: Poll) -> None:
        super().__init__(name="ddp_compat stall", daemon=True)
        self.stopped = threading.Event()
        self._poll = poll
        self._patience = settings.wait_seconds(settings.TRAINING_WAIT)
        self._interval = min(max(self._patience / 10, 0.05), 5)
        self._starter = threading.get_ident()
        self._explained: Optional[Position] = None
        self._gpu = GpuProgress()

    def run(self) -> None:
        steps, position = 0, None
        stepped_at = moved_at = time.monotonic()
        while not self.stopped.wait(self._interval) and dist.is_initialized():
            now, finished = time.monotonic(), registry.steps_finished
            if finished != steps:
                steps, stepped_at = finished, now
                continue
            with contextlib.suppress(Exception):  # nothing that goes wrong here may reach training
                previous, position = position, self._position(steps)
                if position != previous:
                    moved_at = now
                if now - stepped_at >= self._patience / 2:
                    self._look(position, now - moved_at)

    def _position(self, steps: int) -> Position:
        frames = sys._current_frames()
        del frames[threading.get_ident()]  # or this frame would keep the others alive, in a cycle
        training = [replica.thread for replica in list(registry.replicas.values())]
        threads = [*training, self._starter, threading.main_thread().ident]
        return position_of(next(frames[t] for t in threads if t in frames), steps)

    def _look(self, position: Position, waited: float) -> None:
        # Not sooner: a question to CUDA from this thread could spoil the capture of a graph.
        long_still = position.waiting_in == NOTHING and waited >= self._patience / 2
        if long_still and self._gpu.stuck_for() >= self._patience / 2:
            position = position._replace(waiting_in=GPU)
        overdue = waited >= self._patience and position.waiting_in not in (NOTHING, REPAIR)
        overdue = overdue and position != self._explained
        try:
            if self._poll.answer(position):
                self._explained = position
            elif overdue:
                self._explained = position
                self._ask_and_report(position)
        except (OSError, RuntimeError):
            if overdue:
                self._explained = position
                self._report(position, dict.fromkeys(range(self._poll.world_size)))

    def _ask_and_report(self, position: Position) -> None:
        question = self._poll.ask(position)
        if question is None:
            return
        for _ in range(_LOOKS_TO_ANSWER):
            if self.stopped.wait(self._interval):
                return
            answers = self._poll.answers(question)
            if all(answers.values()):
                break
        self._report(position, answers)

    def _report(self, position: Position, answers: Dict[int, Optional[Position]]) -> None:
        answers[self._poll.rank] = position
        cause = frozenset(other and (other.waiting_in, other.line) for other in answers.values())
        messages.log_once("stall", table.describe(answers, self._patience, self._poll.rank), cause)
