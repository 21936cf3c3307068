"""Random scripts end with equal replicas or with a message, never in silence. Correct ones are
left alone.

DDP_COMPAT_TEST_SEQUENCES sets how many are tried.
"""

import copy
import os
import random

import pytest
import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel as DDP

from ..support.jobs import run
from ..support.marks import TORCH
from ..support.training import (
    Model,
    Trainer,
    assert_untouched,
    copy_rank_0,
    rank,
    set_trainable,
    values,
)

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
    dtype = model.stem.weight.dtype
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


def widen_for_a_moment(trainer):
    trainer.model.module.spare.double().float()


def update_an_average(trainer):
    trainer.model.module.spare.weight.data += trainer.model.module.stem.bias.data[:2]


def rename_a_layer(trainer):
    trainer.model.module.head = nn.Sequential(trainer.model.module.head)


def attach_an_unused_layer(trainer):
    trainer.model.module.norm.unused = nn.Linear(2, 2)


def freeze_and_thaw(trainer):
    for trainable in (False, True):
        set_trainable(trainer.model.module.stem, trainable)


def cast_a_copy(trainer):
    copy.deepcopy(trainer.model.module).half()


def cast_to_the_same(trainer):
    trainer.model.float().cpu()


def take_a_saliency_map(trainer):
    inputs = torch.ones(2, 3, requires_grad=True)
    trainer.model.module(inputs).sum().backward()


def play_correct(seed):
    """Any rank may do any of these at any time."""
    chance, harmless = random.Random(seed), [widen_for_a_moment, rename_a_layer, freeze_and_thaw]
    harmless += [attach_an_unused_layer, cast_a_copy, cast_to_the_same, take_a_saliency_map]
    model = Model(chance.random() < 0.5, spare=True)
    set_trainable(model.spare, False)
    trainer = Trainer(DDP(model, find_unused_parameters=chance.random() < 0.3)).train(1)
    for _ in range(12):
        action, only = chance.choice([*harmless, update_an_average]), chance.choice([None, 0, 1])
        if only in (None, rank()):
            action(trainer)
        act(trainer, chance.choice(["train", "train", "evaluate"]), chance.randint(1, 3))
    return trainer.record()


@pytest.mark.parametrize("seed", range(len(SEEDS) // 2))
def test_correct_sequences_are_left_alone(seed):
    assert_untouched(play_correct, seed, DDP_COMPAT_STRICT=1)


KINDS = ["attached layer", "attached parameter", "unfrozen layer"]


def draw_extras(seed):
    """Return each extra's kind, the step at which it comes, and its uses in each step."""
    chance = random.Random(seed)
    choices = ["find_unused_parameters"] + ["gradient_as_bucket_view"] * (TORCH >= (1, 7))
    options = {option: True for option in choices if chance.random() < 0.3}
    extras = []
    for _ in range(chance.randint(1, 4)):
        uses = chance.choice([["", "out"], ["", "in"], ["", "in", "out", "in out"], ["in"], [""]])
        extras.append(
            (chance.choice(KINDS), chance.randrange(8), [chance.choice(uses) for _ in range(20)])
        )
    casts = {chance.randrange(20) for _ in range(chance.randrange(3))}
    return options, extras, casts


class Growing(Model):
    def forward(self, inputs):
        output = super().forward(inputs)
        for extra in self.inside:
            output = output + apply(extra, output)
        return output


def apply(extra, tensor):
    return torch.tanh(extra(tensor) if callable(extra) else extra * tensor)


def parameters_of(extra):
    return list(extra.parameters()) if callable(extra) else [extra]


def take_rank_0s(parameters, optimizer):
    for parameter in parameters:
        for tensor in [parameter.data, *optimizer.state.get(parameter, {}).values()]:
            dist.broadcast(tensor, 0)


def play_extras(by_hand, options, extras, casts):
    """``by_hand`` is the reference: no wrapper, and all-reduces for what forward has ever used."""
    model = Growing(buffers=False)
    made = [
        nn.Linear(2, 2) if "layer" in kind else nn.Parameter(torch.rand(2)) for kind, _, _ in extras
    ]
    for at, (kind, _, _) in enumerate(extras):
        if kind == "unfrozen layer":
            model.add_module(f"extra{at}", made[at])
            set_trainable(made[at], False)
    trainer = Trainer(model)
    optimizer, shared = trainer.optimizer, [*model.stem.parameters(), *model.head.parameters()]
    wrapper = model if by_hand else DDP(model, **options)
    copy_rank_0(model)
    for step in range(20):
        for at, (kind, start, _) in enumerate(extras):
            if step == start and kind == "unfrozen layer":
                set_trainable(made[at], True)
            elif step == start:
                setattr(model, f"extra{at}", made[at])
                optimizer.add_param_group({"params": parameters_of(made[at])})
        if step in casts:
            model.stem.half().float()
        now = [
            (made[at], kind, uses[step])
            for at, (kind, start, uses) in enumerate(extras)
            if step >= start
        ]
        model.inside = [extra for extra, _, use in now if "in" in use]
        new = [
            (e, kind)
            for e, kind, use in now
            if "in" in use and id(parameters_of(e)[0]) not in map(id, shared)
        ]
        for extra in [extra for extra, kind in new if by_hand and kind == "attached layer"]:
            take_rank_0s(parameters_of(extra), optimizer)
        for parameter in model.parameters():
            parameter.grad = None
        loss = trainer.loss(wrapper)
        for extra in [extra for extra, _, use in now if "out" in use]:
            loss = loss + apply(extra, trainer.batch()[:, :2]).mean()
        loss.backward()
        shared += [parameter for extra, _ in new for parameter in parameters_of(extra)]
        if by_hand:
            take_rank_0s(shared, optimizer)
            for gradient in [parameter.grad for parameter in shared if parameter.grad is not None]:
                dist.all_reduce(gradient.div_(2))
        optimizer.step()
    own = [p for extra in made for p in parameters_of(extra) if id(p) not in map(id, shared)]
    momentum = [optimizer.state[parameter]["momentum_buffer"] for parameter in shared]
    return {"shared": values(shared + momentum), "own": values(own)}


@pytest.mark.parametrize("seed", range(len(SEEDS)))
def test_parameters_that_come_after_the_wrap(seed):
    options, extras, casts = draw_extras(seed)
    ours = run(play_extras, False, options, extras, casts, DDP_COMPAT_WAIT_SECONDS=1000).results
    stock = run(play_extras, False, options, extras, (), shim=False).results
    assert [result["own"] for result in ours] == [result["own"] for result in stock]
    assert ours[0]["shared"] == ours[1]["shared"]
    assert ours == run(play_extras, True, options, extras, casts, shim=False).results
