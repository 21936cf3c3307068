"""A small seeded model, a training loop that records itself, and what the promises mean."""

import gc
import re

import torch
import torch.distributed as dist
from torch import nn

from .jobs import run


def rank():
    return dist.get_rank() if dist.is_initialized() else 0


def end_group():
    """Delete the wrappers first: if a reducer outlives its group, stock gloo can deadlock.

    The reducer then joins gloo's threads while it holds the GIL, which one of them may need.
    """
    gc.collect()
    dist.barrier()
    dist.destroy_process_group()


class Model(nn.Module):
    """Differently initialised on each rank, as the wrap must put right."""

    def __init__(self, buffers=True, spare=False):
        super().__init__()
        torch.manual_seed(rank())
        self.stem = nn.Linear(3, 5)
        self.norm = nn.BatchNorm1d(5) if buffers else nn.Tanh()
        self.head = nn.Linear(5, 2)
        if spare:
            self.spare = nn.Linear(2, 2)
        if buffers:
            self.register_buffer("prior", torch.tensor([0.3, 1.7]))

    def forward(self, inputs):
        return self.head(self.norm(self.stem(inputs)))


def values(tensors):
    return [None if t is None else t.detach().cpu().double().reshape(-1).tolist() for t in tensors]


def set_trainable(module, trainable):
    for parameter in module.parameters():
        parameter.requires_grad = trainable


def copy_rank_0(model):
    for tensor in model.state_dict().values():
        dist.broadcast(tensor, 0)


class Trainer:
    def __init__(self, model, unpack=lambda output: output, set_to_none=False):
        self.model, self.unpack, self.set_to_none = model, unpack, set_to_none
        self.optimizer = torch.optim.SGD(model.parameters(), 0.02, momentum=0.9, weight_decay=0.01)
        self.data = torch.Generator()
        self.data.manual_seed(50 + rank())
        self.gradients = []
        self.amp = None

    def batch(self):
        first = next(self.model.parameters())
        inputs = torch.randn(4, 3, generator=self.data).to(first.device)
        return inputs if self.amp else inputs.to(first.dtype)

    def loss(self, model=None):
        inputs = self.batch()
        output = self.unpack((self.model if model is None else model)(inputs))
        return (output.float() - inputs[:, :2].float()).pow(2).mean()

    def backward(self, loss):
        if self.amp is None:
            return loss.backward()
        with self.amp.scale_loss(loss, self.optimizer) as scaled:
            return scaled.backward()

    def train(self, steps=5, model=None):
        for _ in range(steps):
            for parameter in self.model.parameters():
                if self.set_to_none or not parameter.requires_grad:
                    parameter.grad = None
            self.optimizer.zero_grad()
            self.backward(self.loss(model))
            self.step()
        return self

    def step(self):
        self.gradients.append(values(p.grad for p in self.model.parameters()))
        self.optimizer.step()

    def record(self):
        priors = [tensor for name, tensor in self.model.named_buffers() if name.endswith("prior")]
        return {"weights": values([*self.model.parameters(), *priors]), "gradients": self.gradients}


def assert_in_step(outcome):
    first, *others = outcome.results
    for other in others:
        assert repr(other["gradients"]) == repr(first["gradients"])
        assert other["weights"] == first["weights"]
    return outcome


def assert_as_if_fixed(job, *args, **options):
    """``job(fixed, *args)`` under the shim gives the very bits of its corrected form without."""
    outcome = assert_in_step(run(job, False, *args, **options))
    assert outcome.results == run(job, True, *args, **dict(options, shim=False)).results
    return outcome


DIVERGES = "diverges"
UNFINISHED = "Expected to have finished reduction|find_unused_parameters"


def assert_broken(fault, job, *args, **options):
    """Without the shim it diverges, or dies of an error that matches the pattern."""
    outcome = run(job, *args, shim=False, fails=fault is not DIVERGES, **options)
    if fault is DIVERGES:
        assert outcome.results[0]["weights"] != outcome.results[1]["weights"]
    else:
        assert re.search(fault, outcome.output), outcome.output


def assert_untouched(job, *args, **options):
    outcome = run(job, *args, **options)
    assert repr(outcome.results) == repr(run(job, *args, **dict(options, shim=False)).results)
    assert outcome.messages == []
