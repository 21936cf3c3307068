"""Name the cause of a stall, where the ranks' positions are evidence for one."""

import re
from typing import Callable, Dict, List, NamedTuple, Optional

from ...core.messages import ranks_text
from .position import Position
from .waits import BACKWARD, CHECK_IN, FORWARD, GPU, NOTHING, REPAIR

_ABOUT_THE_RANK = re.compile(r"rank|is_main|master|primary", re.I)
_TRUE_ON_EVERY_RANK = re.compile(
    r"distrib|world_size|ddp|initialized|[=>] *-1|>= *0|not None", re.I
)
_DECIDE_TOGETHER = (
    "Decide on all ranks alike: all_reduce the flag, or broadcast rank 0's, and act on the result."
)
_SAME_CALLS = "Every rank must call the same collectives in the same order: move the call out."


class Cause(NamedTuple):
    kind: str
    text: str = ""
    fix: str = ""


class _Evidence:
    def __init__(self, positions: Dict[int, Optional[Position]]) -> None:
        known = {rank: position for rank, position in positions.items() if position}
        fewest = min((position.steps for position in known.values()), default=0)
        self.known = {rank: _where_the_gpu_is(position, fewest) for rank, position in known.items()}
        self.silent = [rank for rank in positions if rank not in self.known]
        self.stepping = self.ranks(_is_in_a_step)
        self.in_step = self.known[self.stepping[0]] if self.stepping else None

    def ranks(self, test: Callable[[Position], object]) -> List[int]:
        return [rank for rank, position in self.known.items() if test(position)]

    def own_conditions(self, position: Position) -> List[str]:
        """Return the conditions around a position that not every rank is inside."""
        return [
            condition
            for condition in position.conditions()
            if not _TRUE_ON_EVERY_RANK.search(condition)
            and not all(condition in other.blocks for other in self.known.values())
        ]

    def under_rank_test(self, position: Position) -> List[str]:
        return list(filter(_ABOUT_THE_RANK.search, self.own_conditions(position)))

    def is_in_training_loop(self, position: Position) -> bool:
        loops = self.in_step.loops() if self.in_step else []
        return bool(loops) and loops[0] in position.loops()


def _where_the_gpu_is(position: Position, fewest_steps: int) -> Position:
    """Under nccl the host runs ahead, while its GPU is in the first step that a rank has missed."""
    ahead = position.steps + (position.waiting_in == CHECK_IN) - fewest_steps
    if position.waiting_in not in (GPU, CHECK_IN) or ahead < 1:
        return position
    passes = position.training_passes - ahead + 1
    return position._replace(waiting_in=BACKWARD, steps=fewest_steps, training_passes=passes)


def _is_in_a_step(position: Position) -> bool:
    in_forward = position.waiting_in == FORWARD and not position.evaluating
    return in_forward or position.waiting_in == BACKWARD


def _who(ranks: List[int]) -> str:
    return ranks_text(ranks).capitalize()


def _change(seen: _Evidence) -> Optional[Cause]:
    ranks = seen.ranks(lambda position: position.change or position.waiting_in == REPAIR)
    if not ranks or len(ranks) == len(seen.known):
        return None
    text = f"{_who(ranks)} changed the model after the wrap, and only some ranks did."
    fix = "Make the change on every rank, and wrap after it."
    return Cause("change-on-some-ranks", f"{text} {seen.known[ranks[0]].change}".strip(), fix)


def _lost_rank(seen: _Evidence) -> Optional[Cause]:
    text = (
        f"{_who(seen.silent)} did not answer: it has ended, died or frozen. (A rank that is still"
        " making progress, or runs without ddp_compat, does not answer either.)"
    )
    return Cause("rank-lost", text, "Look at the end of its output.") if seen.silent else None


def _slow_rank(seen: _Evidence) -> Optional[Cause]:
    ranks = seen.ranks(lambda position: position.waiting_in == NOTHING)
    if not ranks:
        return None
    text = f"{_who(ranks)} is waiting for nobody: it is slow, or stuck, in work of its own."
    fix = "If that work is meant to take this long, raise DDP_COMPAT_WAIT_SECONDS."
    return Cause("slow-rank", text, fix)


def _lone_forward(seen: _Evidence) -> Optional[Cause]:
    ranks = seen.ranks(
        lambda p: p.waiting_in == FORWARD and (p.evaluating or seen.under_rank_test(p))
    )
    if not ranks or len(ranks) == len(seen.known):
        return None
    text = (
        f"{_who(ranks)} called the wrapper and the others did not. Its forward pass communicates,"
        " so it needs every rank."
    )
    return Cause("forward-on-some-ranks", text, "To evaluate on some ranks, call model.module.")


def _lone_collective(seen: _Evidence) -> Optional[Cause]:
    def conditions(position: Position) -> List[str]:
        if seen.is_in_training_loop(position):
            return seen.own_conditions(position)
        return seen.under_rank_test(position)

    ranks = seen.ranks(lambda p: p.waiting_in not in (FORWARD, BACKWARD, GPU) and conditions(p))
    if not ranks:
        return None
    position = seen.known[ranks[0]]
    text = (
        f"Only some ranks call this collective: on {ranks_text(ranks)}, {position.waiting_in} is"
        f" under `{conditions(position)[0]}`."
    )
    return Cause("collective-on-some-ranks", text, _SAME_CALLS)


def _skipped_backward(seen: _Evidence) -> Optional[Cause]:
    waiting = next((p for p in seen.known.values() if p.waiting_in == BACKWARD), None)
    if waiting is None:
        return None
    ranks = seen.ranks(
        lambda p: (
            p.waiting_in not in (BACKWARD, GPU)
            and p.training_passes >= waiting.training_passes
            and p.training_passes > p.steps == waiting.steps
        )
    )
    if not ranks:
        return None
    position = seen.known[ranks[0]]
    text = (
        f"{_who(ranks)} ran forward and skipped backward ({position.training_passes} forward"
        f" passes, {position.steps} steps), so the others wait for gradients that never come."
    )
    return Cause("skipped-backward", text, _DECIDE_TOGETHER)


def _left_the_loop(seen: _Evidence) -> Optional[Cause]:
    if seen.in_step is None or not seen.in_step.loops():
        return None
    ranks = seen.ranks(lambda p: p.waiting_in != GPU and not seen.is_in_training_loop(p))
    ranks = [rank for rank in ranks if rank not in seen.stepping]
    if not ranks:
        return None
    position = seen.known[ranks[0]]
    after = f"after {position.steps} steps, while {ranks_text(seen.stepping)} went on"
    if position.loader_ran_out and not seen.in_step.loader_ran_out:
        if position.batches_read >= seen.in_step.batches_read > 0:
            text = (
                f"{_who(ranks)} skipped batches: its loader gave {position.batches_read}, and ran"
                f" out {after}. Look for a continue that only some ranks take."
            )
            return Cause("skipped-backward", text, _DECIDE_TOGETHER)
        text = f"The ranks have uneven batches: the loader of {ranks_text(ranks)} ran out {after}."
        fix = "Give every rank the same number of batches, or train under `with model.join():`."
        return Cause("uneven-batches", text, fix)
    text = (
        f"{_who(ranks)} left the training loop early, {after}. No DataLoader had run out: look for"
        " a break, or a continue that skips a batch, that only some ranks take, or a loop whose"
        " length differs."
    )
    return None if position.loader_ran_out else Cause("left-loop-early", text, _DECIDE_TOGETHER)


def _different_collectives(seen: _Evidence) -> Optional[Cause]:
    names = {position.waiting_in for position in seen.known.values()}
    if len(names) < 2 or seen.stepping or GPU in names:
        return None
    return Cause("collective-on-some-ranks", "The ranks are in different collectives.", _SAME_CALLS)


_RULES = (  # the first that finds its evidence decides
    _change,
    _lost_rank,
    _slow_rank,
    _lone_forward,
    _lone_collective,
    _skipped_backward,
    _left_the_loop,
    _different_collectives,
)


def cause_of(positions: Dict[int, Optional[Position]]) -> Cause:
    """Return the cause that the evidence supports, or one that claims nothing."""
    seen = _Evidence(positions)
    return next(filter(None, (rule(seen) for rule in _RULES)), Cause("stall"))
