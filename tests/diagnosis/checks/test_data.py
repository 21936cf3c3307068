import pytest
import torch
from torch.nn.parallel import DistributedDataParallel as DDP
from torch.utils.data import BatchSampler, DataLoader, DistributedSampler

from ...support.advice import assert_cured, here
from ...support.jobs import run
from ...support.marks import case, torch_from
from ...support.training import Model, Trainer, assert_untouched, rank

ON = {"DDP_COMPAT_ENABLE": "check"}


class Stream(getattr(torch.utils.data, "IterableDataset", object)):
    def __init__(self, rows):
        self.rows = rows

    def __iter__(self):
        return iter(self.rows)


def loader_for(kind, data):
    if kind == "shuffled":
        return DataLoader(data, 4, shuffle=True), None
    if kind in ("stream", "split stream"):
        return DataLoader(Stream(data if kind == "stream" else data[rank() :: 2]), 4), None
    if kind == "own shard":
        return DataLoader(data + rank(), 4, shuffle=True), None
    if kind == "constant":
        return [data[:4]] * 8, None
    if kind in ("noise", "seeded noise"):
        torch.manual_seed(rank() if kind == "seeded noise" else 0)
        return torch.randn(8, 4, 3), None
    sampler = DistributedSampler(data, **({"shuffle": False} if kind == "in order" else {}))
    if kind == "batch sampler":
        return DataLoader(data, batch_sampler=BatchSampler(sampler, 4, False)), sampler
    workers = {"num_workers": 1, "persistent_workers": True} if kind == "workers" else {}
    if workers:  # a fork after gloo has started is what training scripts do too
        workers["multiprocessing_context"] = "fork"
    return DataLoader(data, 4, sampler=sampler, **workers), sampler


def epochs(kind, set_epoch=False, warm_up=False, compiled=False):
    trainer = Trainer(DDP(Model()))
    model = torch.compile(trainer.model, backend="eager") if compiled else trainer.model
    torch.manual_seed(0)
    data = torch.randn(32, 3)
    loader, sampler = loader_for(kind, data)
    validation = DataLoader(data, 8, sampler=DistributedSampler(data))
    for epoch in [0] * warm_up + [0, 1, 2]:
        if set_epoch:
            sampler.set_epoch(epoch)
        for batch in loader:  # here
            trainer.optimizer.zero_grad()
            model(batch).pow(2).mean().backward()
            trainer.step()
            if warm_up and len(trainer.gradients) == 2:
                break
        with torch.no_grad():
            [model(batch) for batch in validation]
        [trainer.model.module(batch) for batch in validation]  # as if no_grad were forgotten
    return trainer.record()


@pytest.mark.parametrize("kind", ["sampler", "batch sampler", case("workers", since=(1, 7))])
def test_set_epoch_never_called(kind):
    outcome = run(epochs, kind, **ON)
    assert len(outcome.messages) == 2 and outcome.said(here(epochs), r"set_epoch\(epoch\)")
    assert outcome.results == run(epochs, kind, shim=False).results
    assert_cured(epochs, kind, True, **ON)


@pytest.mark.parametrize(
    "kind, cure",
    [
        ("shuffled", ("sampler", True)),
        case("stream", ("split stream",), since=(1, 2)),
        ("noise", ("seeded noise",)),
    ],
)
def test_every_rank_gets_the_same_batches(kind, cure):
    outcome = run(epochs, kind, **ON)
    assert len(outcome.messages) == 1 and outcome.said("On ranks 0-1, .*DistributedSampler")
    assert outcome.results == run(epochs, kind, shim=False).results
    assert_cured(epochs, *cure, **ON)


@pytest.mark.parametrize(
    "arguments",
    [("own shard",), ("constant",), case(("in order",), since=(1, 2)), ("sampler", True, True)],
)
def test_correct_loops_are_left_alone(arguments):
    assert_untouched(epochs, *arguments, **ON)


def twice():
    return [epochs("sampler", True), epochs("sampler", True)]


def test_a_rank_that_repeats_its_own_inputs_counts_once():
    assert_untouched(twice, **ON)


@torch_from(2, 4)
def test_a_compiled_model_is_left_alone():
    assert_untouched(epochs, "sampler", True, False, True, **ON)


@pytest.mark.parametrize("kind", ["sampler", "shuffled"])
def test_strict_mode_fails_the_job(kind):
    outcome = run(epochs, kind, DDP_COMPAT_STRICT=1, fails=True, **ON)
    assert "RuntimeError: [ddp_compat check-data]" in outcome.output
