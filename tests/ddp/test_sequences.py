"""Random scripts end with equal replicas or with a message, never in silence.

DDP_COMPAT_TEST_SEQUENCES sets how many are tried.
"""

import os
import random

import pytest
import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel as DDP

from ..support.jobs import run
from ..support.marks import TORCH
from ..support.training import Model, Trainer, rank, set_trainable

ON_ANY_RANKS = [
    "round trip",
    "layer round trip",
    "switch dtype",
    "freeze",
    "freeze head",
    "unfreeze",
    "nudge",
]
ON_ALL_RANKS = ["train", "train", "evaluate", "validate with gradients"] + ["no_sync"] * (
    TORCH > (1, 1)
)
NEED_EVERY_RANK = {"switch dtype", "freeze", "freeze head", "unfreeze", "nudge"}


def draw(seed):
    chance = random.Random(seed)
    ranks = chance.randint(2, 4)
    choices = ["find_unused_parameters"] + ["gradient_as_bucket_view"] * (TORCH >= (1, 7))
    options = {option: True for option in choices if chance.random() < 0.3}
    actions = []
    for _ in range(chance.randint(3, 9)):
        action = chance.choice(ON_ANY_RANKS + ON_ALL_RANKS)
        only = chance.randrange(ranks) if action in ON_ANY_RANKS and chance.random() < 0.3 else None
        if action == "validate with gradients" and "find_unused_parameters" in options:
            action = "evaluate"  # torch itself refuses a no_sync pass after that
        actions.append((action, only, chance.randint(1, 6)))
    return ranks, chance.random() < 0.5, options, actions


def act(trainer, action, count):
    wrapper, model = trainer.model, trainer.model.module
    dtype = model.head.weight.dtype
    if action == "round trip":
        wrapper.half().to(dtype)
    elif action == "layer round trip":
        model.stem.half().to(dtype)
    elif action == "switch dtype":
        wrapper.to(torch.float64 if dtype == torch.float32 else torch.float32)
        trainer.optimizer.load_state_dict(trainer.optimizer.state_dict())
    elif "freeze" in action:
        set_trainable(model.stem, action != "freeze")
        set_trainable(model.head, action != "freeze head")
    elif action == "nudge":
        model.head.bias.data += 0.01
    elif action == "train":
        trainer.train(count)
    elif action == "no_sync":
        with wrapper.no_sync():
            trainer.loss().backward()
        trainer.loss().backward()
        trainer.train(1)
    else:
        with torch.set_grad_enabled(action != "evaluate"):
            trainer.loss()


def play(buffers, options, actions):
    trainer = Trainer(DDP(Model(buffers), **options))
    for action, only, count in actions:
        if only in (None, rank()):
            act(trainer, action, count)
    weights = trainer.train(100).record()["weights"]
    dist.barrier()
    return weights


TELLING_SEEDS = {13, 21, 128, 147}  # each reaches a corner that the first dozen do not
SEEDS = TELLING_SEEDS.union(range(int(os.environ.get("DDP_COMPAT_TEST_SEQUENCES", 12))))


@pytest.mark.parametrize("seed", sorted(SEEDS))
def test_never_silent(seed):
    ranks, buffers, options, actions = draw(seed)
    explanation = r"did not come|keeps waiting|drifted apart|different ways|unlike another"
    outcome = run(
        play, buffers, options, actions, ranks=ranks, until=explanation, DDP_COMPAT_WAIT_SECONDS=2
    )
    repairable = not any(
        action in NEED_EVERY_RANK and only is not None for action, only, _ in actions
    )
    if repairable or outcome.codes == [0] * ranks and "drifted apart" not in outcome.output:
        assert outcome.results == outcome.results[:1] * ranks, (actions, outcome.output)
    else:
        assert outcome.said(explanation), actions
