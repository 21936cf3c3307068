import pytest
from torch import nn
from torch.nn.parallel import DistributedDataParallel as DDP

from ..support.apex import DOUBLE, NVIDIAS, import_amp
from ..support.jobs import run
from ..support.marks import TORCH, torch_from
from ..support.training import Model, Trainer, assert_broken, assert_in_step, copy_rank_0, rank

needs_half = pytest.mark.skipif(not DOUBLE and TORCH < (2, 4), reason="needs float16 on a CPU")
LEVELS = ["O0", "O1", pytest.param("O2", marks=needs_half), pytest.param("O3", marks=needs_half)]


class Subclass(DDP):
    def __init__(self, label, module):
        super().__init__(module, broadcast_buffers=False)
        self.label = label


def wrap(kind, model):
    if kind == "apex":
        from apex.parallel import DistributedDataParallel

        return DistributedDataParallel(model)
    return {"ddp": DDP, "subclass": lambda m: Subclass("x", m), "dp": nn.DataParallel}[kind](model)


def train(fixed, level, kind="ddp"):
    amp = import_amp()
    model = Model()
    copy_rank_0(model)
    trainer = Trainer(model)
    trainer.amp, options = amp, dict(opt_level=level, loss_scale=64.0, verbosity=0)
    if fixed:
        trainer.model = wrap(kind, amp.initialize(model, trainer.optimizer, **options)[0])
    else:
        wrapper = wrap(kind, model)
        trainer.model, optimizer = amp.initialize(wrapper, trainer.optimizer, **options)
        assert trainer.model is wrapper and wrapper.module is model
        assert optimizer is trainer.optimizer
    return trainer.train().record()


def test_refused_without_the_patch():
    refusal = "RuntimeError: .*(was given a|is an instance of) .*DistributedDataParallel"
    assert_broken(refusal, train, False, "O1", DDP_COMPAT_DISABLE="amp-order")


@pytest.mark.parametrize("kind", ["ddp", "subclass", "dp", "apex"])
@pytest.mark.parametrize("level", LEVELS)
def test_as_if_in_the_right_order(level, kind):
    if kind == "apex" and (DOUBLE or NVIDIAS):
        pytest.skip("NVIDIA's wrapper needs a GPU, and the double has none")
    options = dict(ranks=1 if kind == "dp" else 2, CUDA_VISIBLE_DEVICES="")
    outcome, by_hand = (run(train, fixed, level, kind, **options) for fixed in (False, True))
    assert assert_in_step(outcome).results == by_hand.results
    assert outcome.said(r"amp-order\] On rank 0, \S*test_amp_order.py:\d+", "amp.initialize first")
    assert len(outcome.messages) == options["ranks"] and by_hand.messages == []


def by_keyword_in_a_list():
    amp = import_amp()
    models = [Model(), DDP(Model())]
    assert amp.initialize(models=list(models), opt_level="O1", verbosity=0) == models
    return Trainer(models[1]).train().record()


def test_by_keyword_in_a_list_without_optimizers():
    assert_in_step(run(by_keyword_in_a_list))


def disabled():
    wrapper = DDP(Model())
    reducer = wrapper.reducer
    return import_amp().initialize(wrapper, None, False) is wrapper and wrapper.reducer is reducer


def test_disabled_amp_is_left_alone():
    outcome = run(disabled)
    assert outcome.results == [True, True] and outcome.messages == []


def keeps_what_it_had():
    amp, calls = import_amp(), []
    wrapper = DDP(Model(), broadcast_buffers=False, find_unused_parameters=True, bucket_cap_mb=3)
    wrapper.note = "mine"
    wrapper.register_forward_hook(lambda *_: calls.append("forward"))
    wrapper.eval()
    wrapper.module.head.train()
    if TORCH >= (1, 10):
        from torch.distributed.algorithms.ddp_comm_hooks.default_hooks import allreduce_hook

        def count(state, bucket):
            calls.append("all-reduce")
            return allreduce_hook(None, bucket)

        wrapper.register_comm_hook(None, count)
    held, before = wrapper.reducer, dict(vars(wrapper))
    Trainer(wrapper).loss()  # which leaves the old reducer armed
    del calls[:]
    amp.initialize(wrapper, opt_level="O1", verbosity=0)
    Trainer(wrapper).train(2)
    kept = ["note", "broadcast_buffers", "find_unused_parameters"]
    kept += ["bucket_bytes_cap", "process_group"]
    assert all(vars(wrapper)[name] == before[name] for name in kept if name in before)
    assert wrapper.reducer is not held and set(vars(wrapper)) == set(before)
    assert (
        not wrapper.training and not wrapper.module.stem.training and wrapper.module.head.training
    )
    return calls


def test_keeps_options_hooks_and_mode_and_reduces_once():
    step = ["forward", "all-reduce"] if TORCH >= (1, 10) else ["forward"]
    assert run(keeps_what_it_had).results == [step * 2] * 2


def initialize_raises():
    trainer = Trainer(DDP(Model()))
    with pytest.raises(RuntimeError, match="O0"):
        import_amp().initialize(trainer.model, trainer.optimizer, opt_level="01")
    return trainer.train().record()


def test_the_wrapper_works_after_initialize_raises():
    assert_in_step(run(initialize_raises))


def wrapped_while_the_shim_was_off():
    import ddp_compat

    ddp_compat.disable()
    trainer = Trainer(DDP(Model()))
    ddp_compat.enable()
    trainer.model.module.head.bias.data += rank()
    import_amp().initialize(trainer.model, opt_level="O1", verbosity=0)
    return trainer.train().record()


def test_a_wrapper_that_was_never_tracked():
    assert_in_step(run(wrapped_while_the_shim_was_off))


def o2_on_several_devices():
    wrapper = nn.DataParallel(Model())
    wrapper.device_ids = [0, 1]
    import_amp().initialize(wrapper, opt_level="O2", verbosity=0)


@torch_from(1, 10)
def test_o2_with_data_parallel_is_explained():
    assert run(o2_on_several_devices, ranks=1).said("cannot work with DataParallel", "O1")


def test_strict_raises():
    outcome = run(train, False, "O1", DDP_COMPAT_STRICT=1, fails=True)
    assert "RuntimeError: [ddp_compat amp-order]" in outcome.output
