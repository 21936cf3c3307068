"""Ways to share out a job that look like mistakes: the same bits, and not a word."""

import contextlib
import os
import pathlib

import pytest
import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel as DDP

from ..support.marks import case, torch_from
from ..support.training import Model, Trainer, assert_untouched, end_group, rank, values


def a_sharded_model_beside_a_wrapped_one():
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.fsdp import fully_shard

    body = fully_shard(nn.Linear(3, 3), mesh=init_device_mesh("cpu", (2,)))
    optimizer, trainer = torch.optim.SGD(body.parameters(), 0.1), Trainer(DDP(Model()))
    for _ in range(17):
        optimizer.zero_grad()
        trainer.train(1, lambda inputs: trainer.model(body(inputs)))
        optimizer.step()
    return trainer.record(), values(parameter.to_local() for parameter in body.parameters())


def replicates_without_a_wrapper():
    from torch.distributed._composable import replicate

    return Trainer(replicate(Model(buffers=False))).train(17).record()


def splits_its_layers_between_ranks_inside_the_wrapper():
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.tensor import parallel
    from torch.distributed.tensor.parallel.ddp import _pre_dp_module_transform

    mesh = init_device_mesh("cpu", (2, 2), mesh_dim_names=("data", "tensor"))
    model = nn.Sequential(nn.Linear(3, 4), nn.Linear(4, 2))
    plan = {"0": parallel.ColwiseParallel(), "1": parallel.RowwiseParallel()}
    _pre_dp_module_transform(parallel.parallelize_module(model, mesh["tensor"], plan))
    wrapper = DDP(model, process_group=mesh["data"].get_group())
    optimizer = torch.optim.SGD(wrapper.parameters(), 0.1)
    for step in range(5):
        optimizer.zero_grad()
        output = wrapper(torch.full((4, 3), step + rank() // 2.0))
        output.pow(2).mean().backward()
        optimizer.step()
    return values([output])


def zero_keeps_the_parameters_in_its_buckets():
    from torch.distributed.optim import ZeroRedundancyOptimizer

    trainer = Trainer(DDP(Model(), gradient_as_bucket_view=True))
    trainer.optimizer = ZeroRedundancyOptimizer(
        trainer.model.parameters(), torch.optim.Adam, parameters_as_bucket_view=True
    )
    trainer.train(5).optimizer.consolidate_state_dict()
    return trainer.train(12).record()


def zero_joins_with_the_wrapper_in_each_epoch():
    from torch.distributed.algorithms.join import Join
    from torch.distributed.optim import ZeroRedundancyOptimizer

    trainer = Trainer(DDP(Model()))
    trainer.optimizer = ZeroRedundancyOptimizer(trainer.model.parameters(), torch.optim.SGD, lr=0.1)
    for epoch in range(3):
        with Join([trainer.model, trainer.optimizer]):
            trainer.train(3 * ((rank() + epoch) % 2))  # one rank has no inputs at all
        trainer.train(6)
    return trainer.record()


def ends_each_epoch_when_one_rank_runs_out():
    trainer = Trainer(DDP(Model(buffers=False))).train(2)
    for epoch in range(3):
        with contextlib.suppress(RuntimeError):
            with trainer.model.join(throw_on_early_termination=True):
                trainer.train(2 + (rank() + epoch) % 2)
        trainer.train(5)
    return trainer.record()


def subgroups_train_for_different_lengths():
    groups = [dist.new_group([0, 2]), dist.new_group([1, 3])]
    records = [
        Trainer(DDP(Model(), process_group=groups[rank() % 2])).train(5).record()
        for _ in range(1 + rank() % 2)
    ]
    return records, Trainer(DDP(Model())).train(5).record()


def pipeline_stages_run_every_forward_pass_first():
    stage, other = rank() // 2, (rank() + 2) % 4
    groups = [dist.new_group([0, 1]), dist.new_group([2, 3])]
    trainer = Trainer(DDP(nn.Linear(3, 3 - stage), process_group=groups[stage]))
    for _ in range(5):
        trainer.optimizer.zero_grad()
        inputs = [trainer.batch().requires_grad_() for _ in range(3)]
        for tensor in inputs if stage else ():
            dist.recv(tensor.data, other)
        with trainer.model.no_sync():
            outputs = [trainer.model(tensor) for tensor in inputs]
        for output in () if stage else outputs:
            dist.send(output.data, other)
        for tensor, output in zip(inputs, outputs):
            if output is outputs[-1]:  # as torch.distributed.pipelining does
                trainer.model.reducer.prepare_for_backward([output])
            gradient = torch.ones_like(output)
            if stage == 0:
                dist.recv(gradient, other)
            output.backward(gradient)
            if stage == 1:
                dist.send(tensor.grad, other)
        trainer.step()
    return trainer.record()


def wraps_a_wrapper():
    return Trainer(DDP(DDP(Model(buffers=False)))).train(17).record()


def takes_local_steps_and_averages_the_weights():
    trainer = Trainer(DDP(Model(buffers=False))).train(5)
    for _ in range(15):
        with trainer.model.no_sync():
            trainer.train(4)
        for parameter in trainer.model.parameters():
            dist.all_reduce(parameter.data.div_(2))
    return trainer.record()


def compresses_its_gradients():
    from torch.distributed.algorithms.ddp_comm_hooks import powerSGD_hook

    trainer = Trainer(DDP(Model()))
    state = powerSGD_hook.PowerSGDState(None, start_powerSGD_iter=2, min_compression_rate=0.1)
    trainer.model.register_comm_hook(state, powerSGD_hook.powerSGD_hook)
    return trainer.train(17).record()


def restarts_from_a_checkpoint_in_a_world_of_another_size():
    me, records = int(os.environ["TEST_RANK"]), []
    for attempt, size in enumerate([2, 3, 1, 3]):
        if me < size:  # so the ranks have made different numbers of wrappers
            address = pathlib.Path(f"store{attempt}").resolve().as_uri()
            dist.init_process_group("gloo", address, world_size=size, rank=me)
            trainer = Trainer(DDP(Model()))
            if attempt:
                trainer.model.load_state_dict(torch.load(f"checkpoint{attempt - 1}"))
            records.append(trainer.train(5).record())
            if me == 0:
                torch.save(trainer.model.state_dict(), f"checkpoint{attempt}")
            del trainer
            end_group()
    return records


def seeded(job):
    torch.manual_seed(0)
    return job()


@pytest.mark.parametrize(
    "job, ranks",
    [
        case(a_sharded_model_beside_a_wrapped_one, 2, since=(2, 13)),
        case(replicates_without_a_wrapper, 2, since=(2, 1)),
        case(splits_its_layers_between_ranks_inside_the_wrapper, 4, since=(2, 13)),
        case(zero_keeps_the_parameters_in_its_buckets, 2, since=(1, 10)),
        case(zero_joins_with_the_wrapper_in_each_epoch, 2, since=(1, 10)),
        case(ends_each_epoch_when_one_rank_runs_out, 2, since=(1, 9)),
        (subgroups_train_for_different_lengths, 4),
        case(pipeline_stages_run_every_forward_pass_first, 4, since=(1, 2)),
        (wraps_a_wrapper, 2),
        case(takes_local_steps_and_averages_the_weights, 2, since=(1, 2)),
        case(compresses_its_gradients, 2, since=(2, 13)),
    ],
)
def test_left_alone(job, ranks):
    assert_untouched(seeded, job, ranks=ranks, DDP_COMPAT_STRICT=1)


@torch_from(1, 7)
def test_elastic_restarts():
    job = restarts_from_a_checkpoint_in_a_world_of_another_size
    assert_untouched(job, ranks=3, store=None, DDP_COMPAT_STRICT=1)
