"""Training methods that look like mistakes: the same bits as without the shim, and not a word."""

import contextlib
import copy
import gc
import time
import weakref

import pytest
import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel as DDP

from ..support.marks import case
from ..support.training import Model, Trainer, assert_untouched, rank, set_trainable, values


def prunes_as_it_trains():
    from torch.nn.utils import prune

    trainer = Trainer(DDP(Model())).train(3)
    layers = trainer.model.module.stem, trainer.model.module.head
    for _ in range(3):
        for layer in layers:
            prune.l1_unstructured(layer, "weight", 0.2)
        trainer.train(3)
    for layer in layers:
        prune.remove(layer, "weight")
    return trainer.train(6).record()


def quantisation_aware():
    from torch import quantization

    layers = quantization.QuantStub(), Model(buffers=False), quantization.DeQuantStub()
    model = nn.Sequential(*layers)
    model.qconfig = quantization.default_qat_qconfig
    trainer = Trainer(DDP(quantization.prepare_qat(model))).train(5)
    trainer.model.apply(quantization.disable_observer)
    if rank() == 0:
        copy.deepcopy(trainer.model.module).to("cpu").eval().apply(quantization.enable_observer)
    return trainer.train(12).record()


class Adapted(nn.Module):
    """A frozen layer with two low-rank adapters, of which the active one is trainable."""

    def __init__(self):
        super().__init__()
        self.base, self.active = Model(buffers=False), 0
        set_trainable(self.base, False)
        pairs = [nn.Sequential(nn.Linear(3, 1), nn.Linear(1, 2)) for _ in range(2)]
        self.adapters = nn.ModuleList(pairs)

    def activate(self, index):
        self.active = index
        for at, adapter in enumerate(self.adapters):
            set_trainable(adapter, at == index)

    def forward(self, inputs):
        return self.base(inputs) + self.adapters[self.active](inputs)


def adapters_take_turns():
    trainer = Trainer(DDP(Adapted(), find_unused_parameters=True))
    for step in range(18):
        trainer.model.module.activate(step // 3 % 2)
        trainer.train(1)
    return trainer.record()


def a_second_adapter_is_the_reference():
    model = Adapted()
    model.activate(0)
    trainer = Trainer(DDP(model))
    for _ in range(17):
        model.activate(1)
        with torch.no_grad():
            reference = trainer.loss()
        model.activate(0)
        trainer.optimizer.zero_grad()
        (trainer.loss() - reference).pow(2).backward()
        trainer.step()
    return trainer.record()


def rank_0_merges_an_adapter_to_evaluate():
    trainer = Trainer(DDP(Adapted(), find_unused_parameters=True))
    weight = trainer.model.module.base.stem.weight
    for _ in range(6):
        trainer.train(3)
        if rank() == 0:  # this rounds the frozen weight, on this rank alone
            weight.data.add_(100).sub_(100)
    return trainer.record()


def gan_with_gradient_penalty_and_spectral_norm():
    critic = nn.Sequential(nn.utils.spectral_norm(nn.Linear(2, 4)), nn.Tanh(), nn.Linear(4, 1))
    generator = Trainer(DDP(Model(buffers=False)))
    critic = Trainer(DDP(critic, broadcast_buffers=False))
    for buffer in critic.model.buffers():
        dist.broadcast(buffer, 0)
    for _ in range(9):
        fake = generator.model(generator.batch()).detach().requires_grad_()
        score = critic.model(fake).mean()
        (slope,) = torch.autograd.grad(score, fake, create_graph=True)
        critic.optimizer.zero_grad()
        (score + slope.norm()).backward()
        critic.step()
        generator.optimizer.zero_grad()
        (-critic.model(generator.model(generator.batch())).mean()).backward()
        generator.step()
    return generator.record(), critic.record()


def is_frozen_between_phases_and_wrapped_in_parts():
    """As StyleGAN2 does."""
    model = Model(buffers=False)
    stem, head = DDP(model.stem), DDP(model.head)
    trainer = Trainer(model)
    set_trainable(model, False)
    for _ in range(17):
        trainer.optimizer.zero_grad()
        set_trainable(model, True)
        with stem.no_sync(), head.no_sync():
            trainer.loss(lambda inputs: head(stem(inputs))).backward()
        trainer.loss(lambda inputs: head(stem(inputs))).backward()
        set_trainable(model, False)
        trainer.step()
    return trainer.record()


def a_wrapped_teacher_follows_the_student():
    """As DINO does, which also drops the last layer's gradients at first."""
    student, teacher = Trainer(DDP(Model())), DDP(Model())
    set_trainable(teacher, False)
    for step in range(17):
        inputs = student.batch()
        student.optimizer.zero_grad()
        (student.model(inputs) - teacher(inputs)).pow(2).mean().backward()
        for parameter in student.model.module.head.parameters() if step < 5 else ():
            parameter.grad = None
        student.step()
        for mine, theirs in zip(teacher.parameters(), student.model.parameters()):
            mine.data.mul_(0.9).add_(0.1 * theirs.data)
    return student.record(), values(teacher.parameters())


class Distilled(nn.Module):
    def __init__(self, teacher):
        super().__init__()
        self.student, self.teacher = Model(buffers=False), teacher

    def forward(self, inputs):
        with torch.no_grad():
            target = 0 if self.teacher is None else self.teacher(inputs)
        return self.student(inputs) - 0.1 * target


def renews_its_target_network_by_copying():
    model = Distilled(teacher=Model(buffers=False))
    wrapper = DDP(model, find_unused_parameters=True)
    trainer = Trainer(model.student)
    for _ in range(3):
        trainer.train(6, wrapper)
        model.teacher = copy.deepcopy(model.student)
    return trainer.record()


def frees_its_teacher_half_way():
    model = Distilled(teacher=None)
    wrapper = DDP(model)
    model.teacher = Model(buffers=False)
    set_trainable(model.teacher, False)
    trainer = Trainer(model.student).train(5, wrapper)
    weight, model.teacher = weakref.ref(model.teacher.stem.weight), None
    trainer.train(2, wrapper)
    gc.collect()
    assert weight() is None
    return trainer.record()


def attaches_a_perceptual_loss_that_no_optimizer_holds():
    trainer = Trainer(DDP(Model()))
    torch.manual_seed(7)
    trainer.unpack = features = nn.Linear(2, 2)
    trainer.model.module.perceptual = features
    trainer.train(17)
    return values(trainer.model.parameters())


def adds_its_own_noise_to_the_weights_while_it_accumulates():
    trainer = Trainer(DDP(Model()))
    weight = trainer.model.module.stem.weight
    for _ in range(6):
        trainer.optimizer.zero_grad()
        for _ in range(3):
            clean = weight.data.clone()
            weight.data.add_(0.01 * torch.randn(weight.shape, generator=trainer.data))
            trainer.loss().backward()
            weight.data.copy_(clean)
        trainer.step()
    return trainer.record()


def searches_for_an_architecture():
    """Two optimizers take turns, and each one's turn freezes the other's parameters."""
    wrapper = DDP(Model(buffers=False), find_unused_parameters=True)
    trainers = Trainer(wrapper.module.stem), Trainer(wrapper.module.head)
    for step in range(18):
        set_trainable(wrapper, False)
        set_trainable(trainers[step % 2].model, True)
        trainers[step % 2].train(1, wrapper)
    return [trainer.record() for trainer in trainers]


def averages_copies_of_the_wrapper():
    from torch.optim import swa_utils

    trainer = Trainer(DDP(Model()))
    average = swa_utils.AveragedModel(trainer.model)
    for _ in range(6):
        average.update_parameters(trainer.train(3).model)
    swa_utils.update_bn([trainer.batch() for _ in range(3)], average)
    return trainer.train(2).record(), values(average.state_dict().values())


def rank_0_swaps_in_its_average_to_evaluate():
    trainer = Trainer(DDP(Model(buffers=False)))
    for _ in range(6):
        head = trainer.train(3).model.module.head
        if rank() == 0:
            live, head.weight = head.weight, nn.Parameter(head.weight.data * 0.5)
            with torch.no_grad():
                trainer.model.module(torch.ones(4, 3))
            head.weight = live
    return trainer.record()


def grows_and_wraps_again_each_time():
    model, records, wrappers = nn.Sequential(Model(buffers=False)), [], []
    for stage in range(3):
        set_trainable(model, False)
        model.add_module(str(stage + 1), nn.Linear(2, 2))
        wrappers.append(DDP(model))  # the earlier ones live on
        records.append(Trainer(wrappers[-1]).train(5).record())
    return records


def two_tasks_share_a_backbone_and_accumulate_unevenly():
    backbone = Model(buffers=False)
    tasks = [DDP(nn.Sequential(backbone, nn.Linear(2, 2))) for _ in range(2)]
    trainer = Trainer(tasks[0])
    for _ in range(30):
        trainer.optimizer.zero_grad()
        for passes_left in reversed(range(2 + rank())):
            with tasks[0].no_sync() if passes_left else contextlib.ExitStack():
                trainer.loss().backward()
        trainer.step()
    return trainer.record()


def skips_the_steps_that_overflow():
    trainer, scaler = Trainer(DDP(Model())), torch.amp.GradScaler("cpu", growth_interval=3)
    for step in range(18):
        trainer.optimizer.zero_grad()
        with torch.autocast("cpu", torch.bfloat16):
            loss = trainer.loss() * (1e38 if step % 5 == rank() else 1)
        scaler.scale(loss).backward()
        scaler.step(trainer.optimizer)
        scaler.update()
    return trainer.record(), scaler.get_scale()


class Unusual(nn.Module):
    def __init__(self):
        super().__init__()
        self.table = nn.Embedding(9, 2, sparse=True)
        self.spectrum = nn.Parameter(torch.ones(2, dtype=torch.complex128))
        self.scale, self.empty = nn.Parameter(torch.tensor(1.0)), nn.Parameter(torch.ones(0))

    def forward(self, indices):
        return self.table(indices) * self.spectrum.abs() * self.scale + self.empty.sum()


def has_sparse_complex_and_empty_parameters():
    wrapper = DDP(Unusual())
    optimizer = torch.optim.SGD(wrapper.parameters(), 0.01)
    for step in range(17):
        optimizer.zero_grad()
        wrapper(torch.tensor([step % 9, rank()])).sum().backward()
        optimizer.step()
    return [parameter.tolist() for parameter in wrapper.parameters()]


def counts_its_collectives_with_the_profiler():
    trainer = Trainer(DDP(Model(buffers=False)))
    with torch.profiler.profile() as profile:
        trainer.train(5)
        time.sleep(0.5)  # gloo's thread records the end of a collective after the wait for it
    return sorted(event.name for event in profile.events() if event.name.startswith("gloo:"))


def seeded(job):
    torch.manual_seed(rank())
    return job()


@pytest.mark.parametrize(
    "job",
    [
        case(prunes_as_it_trains, since=(1, 7)),
        case(quantisation_aware, since=(1, 7)),
        adapters_take_turns,
        case(a_second_adapter_is_the_reference, since=(1, 2)),
        rank_0_merges_an_adapter_to_evaluate,
        case(gan_with_gradient_penalty_and_spectral_norm, since=(1, 2)),
        case(is_frozen_between_phases_and_wrapped_in_parts, since=(1, 2)),
        a_wrapped_teacher_follows_the_student,
        renews_its_target_network_by_copying,
        frees_its_teacher_half_way,
        attaches_a_perceptual_loss_that_no_optimizer_holds,
        adds_its_own_noise_to_the_weights_while_it_accumulates,
        searches_for_an_architecture,
        case(averages_copies_of_the_wrapper, since=(1, 9)),
        rank_0_swaps_in_its_average_to_evaluate,
        grows_and_wraps_again_each_time,
        case(two_tasks_share_a_backbone_and_accumulate_unevenly, since=(1, 2)),
        case(skips_the_steps_that_overflow, since=(2, 3)),
        case(has_sparse_complex_and_empty_parameters, since=(2, 9)),
        case(counts_its_collectives_with_the_profiler, since=(1, 10)),
    ],
)
def test_left_alone(job):
    assert_untouched(seeded, job, DDP_COMPAT_STRICT=1)
