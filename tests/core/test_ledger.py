import functools
import types

from ddp_compat.core.ledger import Ledger


def adding(amount):
    return lambda original, args, kwargs: original(*args, **kwargs) + amount


def test_undo_in_either_order():
    for first_undone in (0, 1):
        owner, ledgers = types.SimpleNamespace(value=int), [Ledger(), Ledger()]
        ledgers[0].wrap(owner, "value", adding(1))
        ledgers[1].wrap(owner, "value", adding(10))
        assert owner.value() == 11
        ledgers[first_undone].undo()
        assert owner.value() == [10, 1][first_undone]
        ledgers[1 - first_undone].undo()
        assert owner.value is int


def test_a_tracer_on_top_is_kept():
    owner, ledger = types.SimpleNamespace(value=lambda: 0), Ledger()
    ledger.wrap(owner, "value", adding(1))
    ours = owner.value
    tracer = owner.value = functools.wraps(ours)(lambda: ours() + 100)
    assert ledger.displaced() is None
    ledger.undo()
    assert owner.value is tracer and tracer() == 100


def test_a_cached_function_keeps_its_methods():
    owner = types.SimpleNamespace(value=functools.lru_cache()(lambda: 0))
    Ledger().wrap(owner, "value", adding(1))
    assert owner.value() == 1 and owner.value.cache_info().misses == 1
