"""Scripts that are right as they stand: the same bits as without the shim, and not a word."""

import copy
import io
import os
import pickle
import sys

import pytest
import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel as DDP

from ..support.marks import case, gpus, torch_from, torchscript
from ..support.training import Model, Trainer, assert_untouched, rank, set_trainable, values


def plain():
    trainer = Trainer(DDP(Model())).train(200)
    return trainer.record(), sorted(vars(trainer.model)), torch.rand(1).item()


def casts_that_change_nothing():
    trainer = Trainer(DDP(Model().double()))
    for _ in range(20):
        trainer.train(1).model.to("cpu").double()
    return trainer.record()


def wraps_again_by_hand():
    first = DDP(Model())
    first.half().float()
    return Trainer(DDP(first.module)).train(20).record()


def rank_0_calls_the_wrapper_alone():
    trainer = Trainer(DDP(Model(buffers=False))).train(2)
    for _ in range(20):
        if rank() == 0:
            inputs = torch.ones(2, 3, requires_grad=True)
            torch.autograd.grad(trainer.model(inputs).sum(), inputs)
        dist.barrier()
        trainer.train(1)
    return trainer.record()


def rank_0_finishes_in_double():
    trainer = Trainer(DDP(Model(buffers=False))).train()
    return values([trainer.model.double()(trainer.batch())]) if rank() == 0 else None


def every_rank_evaluates_in_double():
    trainer = Trainer(DDP(Model())).train()
    trainer.model.eval()
    with torch.no_grad():
        return values([trainer.model.double()(trainer.batch())])


def rank_0_copies_and_saves():
    trainer = Trainer(DDP(Model())).train()
    saved = io.BytesIO()
    torch.save([trainer.model, trainer.optimizer], saved)
    if rank() == 0:
        pickle.dump(copy.deepcopy(trainer.model.module).half(), saved)
    assert b"ddp_compat" not in saved.getvalue() and b"wrapt" not in saved.getvalue()
    return trainer.train(20).record()


def frozen_teacher_cast_on_every_rank():
    model = Model(buffers=False, spare=True)
    set_trainable(model.spare, False)
    trainer = Trainer(DDP(model))
    model.spare.double()
    return trainer.train().record()


def rank_0_widens_a_frozen_teacher_for_a_moment():
    model = Model(spare=True)
    model.spare = nn.Sequential(model.spare, nn.Linear(2, 2))
    model.spare[1].weight = model.spare[0].weight
    set_trainable(model.spare, False)
    trainer = Trainer(DDP(model))
    for _ in range(20):
        if rank() == 0:
            model.spare.double().float()
        trainer.train(1)
    return trainer.record(), values(model.buffers())


def rank_0_offloads_a_frozen_teacher():
    model = Model(buffers=False, spare=True).cuda()
    set_trainable(model.spare, False)
    trainer = Trainer(DDP(model, device_ids=[0]))
    if rank() == 0:
        model.spare.cpu()
    return trainer.train(20).record()


def perturbs_its_weights_for_each_pass():
    trainer = Trainer(DDP(Model()))
    parameters = list(trainer.model.parameters())
    for step in range(100):
        clean = [parameter.data for parameter in parameters]
        for parameter in parameters:
            parameter.data = parameter.data + torch.randn_like(parameter) / 100
        trainer.optimizer.zero_grad()
        trainer.loss().backward()
        if step % 4 == 0:
            scheduler = torch.optim.lr_scheduler.StepLR(trainer.optimizer, 2, 0.99)
        for parameter, data in zip(parameters, clean):
            parameter.data = data
        trainer.step()
        scheduler.step()
    return trainer.record()


def sharpness_aware_with_a_skipped_step():
    trainer = Trainer(DDP(Model(buffers=False)))
    parameters = list(trainer.model.parameters())
    for step in range(20):
        clean = [parameter.data for parameter in parameters]
        trainer.optimizer.zero_grad()
        with trainer.model.no_sync():
            trainer.loss().backward()
        for parameter in parameters:
            parameter.data = parameter.data + parameter.grad / 20
        trainer.optimizer.zero_grad()
        trainer.loss().backward()
        for parameter, data in zip(parameters, clean):
            parameter.data = data
        if step > 0:  # as a loss scaler skips it
            trainer.step()
    return trainer.record(), sorted(vars(trainer.optimizer))


def attaches_a_layer_that_it_never_trains():
    trainer = Trainer(DDP(Model())).train()
    trainer.model.module.average = nn.Linear(2, 2)
    return trainer.train(20).record()


def gan():
    torch.manual_seed(rank())
    generator, critic = Trainer(DDP(nn.Linear(3, 3))), Trainer(DDP(Model(buffers=False)))
    for _ in range(20):
        for learner, other in ((critic, generator), (generator, critic)):
            set_trainable(learner.model, True)
            set_trainable(other.model, False)
            learner.optimizer.zero_grad()
            critic.model(generator.model(generator.batch())).pow(2).mean().backward()
            learner.step()
    return generator.record(), critic.record()


def thaws_what_no_optimizer_holds():
    model = Model(spare=True)
    for layer in (model.stem, model.spare):
        set_trainable(layer, False)
    trainer = Trainer(DDP(model))
    trainer.optimizer = torch.optim.SGD(model.head.parameters(), 0.1)
    set_trainable(model, True)
    return trainer.train().record()


def adapts_through_module_and_restores():
    trainer = Trainer(DDP(Model(buffers=False)))
    for _ in range(5):
        saved = copy.deepcopy(trainer.model.state_dict())
        Trainer(trainer.model.module).train(10)
        trainer.model.load_state_dict(saved)
        trainer.train(1)
    return trainer.record()


def keeps_its_own_queue_in_a_frozen_parameter():
    model = Model()
    model.queue = nn.Parameter(torch.zeros(2), requires_grad=False)
    trainer = Trainer(DDP(model))
    for _ in range(20):
        model.queue.data += trainer.train(1).batch().sum()
    return trainer.record()


def hook_that_averages_only_a_part():
    def hook(state, bucket):
        work = dist.all_reduce(bucket.buffer()[:3], async_op=True)
        return work.get_future().then(lambda _: bucket.buffer())

    wrapper = DDP(Model())
    wrapper.register_comm_hook(None, hook)
    return Trainer(wrapper).train(20).record()


def rank_0_tries_out_a_copy():
    wrapper = DDP(Model(buffers=False))
    if rank() == 0:
        copy.deepcopy(wrapper)(torch.ones(2, 3))
    return Trainer(copy.deepcopy(wrapper)).train(20).record()


class Moves(Model):
    def forward(self, inputs):
        return self.stem.to(inputs.device)(inputs) * (1 + torch.cuda.is_available())


def compiled_whole_with_a_cast_inside():
    return values([torch.compile(Moves(), backend="eager", fullgraph=True)(torch.ones(2, 3))])


def backward_in_torchscript():
    def differentiate(tensor):
        torch.autograd.backward([tensor.sum()])

    tensor = torch.ones(2, requires_grad=True)
    torch.jit.script(differentiate)(tensor)
    return tensor.grad.tolist()


def freezes_where_unused_parameters_are_allowed():
    trainer = Trainer(DDP(Model(), find_unused_parameters=True))
    for trainable in (False, True, False):
        set_trainable(trainer.model.module.stem, trainable)
        trainer.train(3)
    return trainer.record()


def stops_a_gradient_by_freezing_for_one_pass():
    trainer = Trainer(DDP(Model(buffers=False)))
    for order in [(True, False), (False, True)] * 3:
        loss = 0
        for trainable in order:
            set_trainable(trainer.model.module.stem, trainable)
            loss = loss + trainer.loss()
        set_trainable(trainer.model, True)
        loss.backward()
        trainer.step()
    return trainer.record()


class TwoHeads(Model):
    def forward(self, inputs):
        return self.stem(inputs).sum(), self.head(inputs.new_ones(5)).sum()


def one_backward_pass_for_each_head():
    trainer = Trainer(DDP(TwoHeads(buffers=False)))
    for _ in range(20):
        losses = trainer.model(trainer.batch())
        for loss in losses[:: 1 if rank() else -1]:
            loss.backward()
        trainer.step()
    return trainer.record()


class Branches(Model):
    def forward(self, inputs):
        return self.stem(inputs)[:, :2] if rank() else self.head(inputs.new_ones(4, 5))


def each_rank_uses_other_parameters():
    return Trainer(DDP(Branches(buffers=False), find_unused_parameters=True)).train(20).record()


def accumulates_unevenly():
    trainer = Trainer(DDP(Model(buffers=False)))
    for _ in range(20):
        with trainer.model.no_sync():
            for _ in range(1 + 9 * rank()):
                trainer.loss().backward()
        trainer.train(1)
    return trainer.record()


def uneven_inputs_under_join():
    trainer = Trainer(DDP(Model()))
    with trainer.model.join():
        trainer.train(2 + 100 * rank())
    return trainer.record()


def averages_gradients_by_hand():
    trainer = Trainer(DDP(Model(buffers=False)))
    for _ in range(60):
        trainer.optimizer.zero_grad()
        trainer.loss(trainer.model.module).backward()
        for parameter in trainer.model.parameters():
            dist.all_reduce(parameter.grad)
        trainer.step()
    return trainer.record()


def rank_0_fine_tunes_alone():
    trainer = Trainer(DDP(Model())).train()
    return trainer.train(60 * (rank() == 0), trainer.model.module).record()


def ignored_parameters():
    model = Model()
    DDP._set_params_and_buffers_to_ignore_for_model(model, ["head.weight", "head.bias"])
    return Trainer(DDP(model)).train(20).record()


def local_sgd():
    from torch.distributed.algorithms.ddp_comm_hooks import post_localSGD_hook as hooks

    subgroups = [dist.new_group([member]) for member in range(2)]
    wrapper = DDP(Model(buffers=False))
    wrapper.register_comm_hook(
        hooks.PostLocalSGDState(None, subgroups[rank()], 2), hooks.post_localSGD_hook
    )
    return Trainer(wrapper).train(10 + 100 * rank()).record()


def sharded_optimizer():
    from torch.distributed.optim import ZeroRedundancyOptimizer

    trainer = Trainer(DDP(Model()))
    trainer.optimizer = ZeroRedundancyOptimizer(
        trainer.model.parameters(), torch.optim.Adam, lr=0.01
    )
    return trainer.train(20).record()


def nan_on_every_rank():
    trainer = Trainer(DDP(Model())).train(2)
    trainer.unpack = lambda output: output * float("nan")
    return trainer.train(20).record()


def ranks_use_different_thread_counts():
    torch.set_num_threads(1 + rank())
    model = Model(buffers=False)
    model.table = nn.Parameter(torch.randn(300000))
    trainer = Trainer(DDP(model, find_unused_parameters=True))
    return trainer.train(5).record()["weights"][1:]


def rank_0_disables_the_shim():
    trainer = Trainer(DDP(Model())).train(2)
    if rank() == 0 and "ddp_compat" in sys.modules:
        sys.modules["ddp_compat"].disable()
    return trainer.train(100).record()


def store_disappears():
    trainer = Trainer(DDP(Model())).train(1)
    if rank() == 0:
        os.remove("store")
    return trainer.train(100).record()


def compiled():
    graphs = []
    trainer = Trainer(DDP(Model()))
    model = torch.compile(trainer.model, backend=lambda graph, _: graphs.append(graph) or graph)
    return trainer.train(20, model).record(), len(graphs)


def scripted():
    return Trainer(DDP(torch.jit.trace(Model(buffers=False), torch.ones(4, 3)))).train(20).record()


@pytest.mark.parametrize(
    "job",
    [
        plain,
        casts_that_change_nothing,
        wraps_again_by_hand,
        rank_0_calls_the_wrapper_alone,
        rank_0_finishes_in_double,
        every_rank_evaluates_in_double,
        rank_0_copies_and_saves,
        frozen_teacher_cast_on_every_rank,
        rank_0_widens_a_frozen_teacher_for_a_moment,
        pytest.param(rank_0_offloads_a_frozen_teacher, marks=gpus(1)),
        attaches_a_layer_that_it_never_trains,
        perturbs_its_weights_for_each_pass,
        case(sharpness_aware_with_a_skipped_step, since=(1, 2)),
        gan,
        thaws_what_no_optimizer_holds,
        adapts_through_module_and_restores,
        keeps_its_own_queue_in_a_frozen_parameter,
        case(hook_that_averages_only_a_part, since=(1, 10)),
        case(rank_0_tries_out_a_copy, since=(1, 9)),
        case(compiled_whole_with_a_cast_inside, since=(2, 13)),
        pytest.param(backward_in_torchscript, marks=[torchscript, torch_from(1, 7)]),
        freezes_where_unused_parameters_are_allowed,
        stops_a_gradient_by_freezing_for_one_pass,
        case(one_backward_pass_for_each_head, since=(1, 7)),
        each_rank_uses_other_parameters,
        case(accumulates_unevenly, since=(1, 2)),
        case(uneven_inputs_under_join, since=(1, 7)),
        averages_gradients_by_hand,
        rank_0_fine_tunes_alone,
        case(ignored_parameters, since=(1, 8)),
        case(local_sgd, since=(1, 10)),
        case(sharded_optimizer, since=(1, 10)),
        nan_on_every_rank,
        ranks_use_different_thread_counts,
        rank_0_disables_the_shim,
        store_disappears,
        case(compiled, since=(2, 1)),
        pytest.param(scripted, marks=torchscript),
    ],
)
def test_left_alone(job):
    assert_untouched(job, DDP_COMPAT_STRICT=1)


@pytest.mark.parametrize("shim", [[0], [1]])
def test_shim_on_one_rank_only(shim):
    assert_untouched(plain, shim=shim)


def test_over_tcp_with_four_ranks():
    assert_untouched(plain, ranks=4, store="tcp")
