"""What the repairs assume of autograd. On a new torch, look here first."""

import torch

from ddp_compat.torch_api import autograd


def listened_to():
    layer, calls = torch.nn.Linear(2, 2), []
    accumulator = autograd.accumulator_of(layer.weight)
    accumulator.register_hook(lambda *_: calls.append("accumulator"))
    return layer, accumulator, calls


def test_only_a_cast_that_changes_something_replaces_the_accumulator():
    layer, accumulator, _ = listened_to()
    assert autograd.accumulator_of(layer.float().weight) is accumulator
    assert autograd.accumulator_of(layer.double().float().weight) is not accumulator


def test_a_handle_fires_the_old_accumulator_and_nothing_else():
    layer, _accumulator, calls = listened_to()
    handle = autograd.handle_on(layer.weight)
    layer.double().float()(torch.ones(1, 2)).sum().backward()
    assert calls == []
    layer.weight.register_hook(lambda _: calls.append("tensor"))
    autograd.fire([layer.weight], [handle])
    assert calls == ["accumulator"] and layer.weight.grad.tolist() == [[1, 1], [1, 1]]


def test_forgetting_an_accumulator_copies_nothing():
    layer, accumulator, _ = listened_to()
    address = layer.weight.data_ptr()
    autograd.forget_accumulators([layer.weight])
    assert autograd.accumulator_of(layer.weight) is not accumulator
    assert layer.weight.data_ptr() == address
