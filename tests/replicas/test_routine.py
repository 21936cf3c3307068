import random

import pytest
import torch
from torch.nn.parallel import DistributedDataParallel as DDP

from ..support.jobs import run
from ..support.marks import torch_from
from ..support.training import Model, Trainer, set_trainable

STATE = ("steps", "shared_steps", "armed", "reviewed", "bypasses", "ran_backward", "agreed_at")


def act(trainer, action):
    wrapper = trainer.model
    if action == "no_sync":
        with wrapper.no_sync():
            trainer.loss().backward()
    elif action == "join":
        with wrapper.join():
            trainer.train(1)
    elif action == "two passes":
        (trainer.loss() + trainer.loss()).backward()
    elif action == "inner":
        trainer.loss(wrapper.module).backward()
    elif action == "unrelated":
        loss = trainer.loss()
        torch.ones(1, requires_grad=True).sum().backward()
        loss.backward()
    elif action == "cast":
        wrapper.half().float()
    elif action == "toggle":
        set_trainable(wrapper.module.stem, not wrapper.module.stem.bias.requires_grad)
    else:
        trainer.train(1)


def states(seed, short_cuts):
    from ddp_compat.replicas import registry, review

    if not short_cuts:
        review.is_routine = lambda *_: False
    trainer, seen, glances = Trainer(DDP(Model(buffers=False))).train(), [], 0
    replica = registry.replica_of(trainer.model)
    actions = ["no_sync", "join", "two passes", "inner", "unrelated", "cast", "toggle"] * 3
    actions += ["train"] * 200
    random.Random(seed).shuffle(actions)
    for action in actions:
        act(trainer, action)
        glances += replica.glanced
        seen.append([getattr(replica, name) for name in STATE] + [registry.steps_finished])
    assert (glances > 0) == short_cuts
    return seen, trainer.record()


@torch_from(2, 1)
@pytest.mark.parametrize("seed", range(3))
def test_the_short_cuts_end_where_the_long_way_does(seed):
    assert run(states, seed, True).results == run(states, seed, False).results
