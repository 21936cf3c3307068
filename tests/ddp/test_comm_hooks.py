"""A step under a communication hook counts as shared only if the hook reached every rank."""

import pytest
import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel as DDP

from ..support.marks import torch_from
from ..support.training import Model, Trainer, assert_untouched, rank

pytestmark = torch_from(1, 10)


def torch_hook(name):
    from torch.distributed.algorithms.ddp_comm_hooks import default_hooks

    return getattr(default_hooks, name)


def splits_backward_in_its_own_order(hook, names_the_group):
    model = Model(buffers=False)
    trainer = Trainer(DDP(model))
    trainer.model.register_comm_hook(
        dist.group.WORLD if names_the_group else None, torch_hook(hook)
    )
    for _ in range(20):
        loss = trainer.loss()
        for layer in (model.stem, model.head) if rank() else (model.head, model.stem):
            loss.backward(inputs=list(layer.parameters()), retain_graph=True)
        trainer.step()
        trainer.optimizer.zero_grad()
    return trainer.record()


@pytest.mark.parametrize("options", [("allreduce_hook", False), ("fp16_compress_hook", True)])
def test_ranks_may_split_backward_differently_under_a_hook_of_torchs(options):
    assert_untouched(splits_backward_in_its_own_order, *options)


def on_a_group_of_its_own():
    return [dist.new_group([member]) for member in range(2)][rank()], torch_hook("allreduce_hook")


def around_a_local_hook():
    def local(state, bucket):
        done = torch.futures.Future()
        done.set_result(bucket.buffer())
        return done

    return None, torch_hook("fp16_compress_wrapper")(local)


def trains_apart(make_hook):
    wrapper = DDP(Model(buffers=False))
    wrapper.register_comm_hook(*make_hook())
    return Trainer(wrapper).train(10 + 100 * rank()).record()


@pytest.mark.parametrize("make_hook", [on_a_group_of_its_own, around_a_local_hook])
def test_a_hook_of_torchs_may_skip_the_other_ranks(make_hook):
    assert_untouched(trains_apart, make_hook)
