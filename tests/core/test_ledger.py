import contextlib
import copy
import functools
import importlib
import inspect
import itertools
import math
import os
import pickle
import signal
import sys
import types

import pytest
import wrapt

from ddp_compat.core import messages
from ddp_compat.core.ledger import Ledger
from ddp_compat.core.patch import NotNeeded


def adding(amount):
    return lambda original, args, kwargs: original(*args, **kwargs) + amount


def classes():
    class Base:
        built_in = abs

        def method(self, x: int, *, y=2):
            return x * y

        @staticmethod
        def static(x, y=2):
            return x * y

        @classmethod
        def of_class(cls, x, y=2):
            return x * y * len(cls.__mro__)

    return Base, type("Derived", (Base,), {})


def test_a_class_method_that_is_written_in_c_gets_its_class():
    table, ledger = type("Table", (dict,), {}), Ledger()
    ledger.wrap(table, "fromkeys", lambda original, args, kwargs: (args[0], original(*args)))
    derived = type("Derived", (table,), {})
    assert derived.fromkeys("a") == (derived, {"a": None})
    ledger.undo()
    assert "fromkeys" not in vars(table)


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


def test_values_set_over_each_other_are_undone_in_any_order():
    for order in itertools.permutations(range(3)):
        owner, ledgers = types.SimpleNamespace(value="stock"), {}
        for number in range(3):
            ledgers[number] = Ledger()
            ledgers[number].set(owner, "value", number)
        for number in order:
            ledgers.pop(number).undo()
            assert owner.value == max(ledgers, default="stock")
            assert Ledger.original(owner, "value") == "stock"


@pytest.mark.parametrize("name", ["method", "static", "of_class", "built_in"])
@pytest.mark.parametrize("inherited", [False, True])
def test_methods_of_every_kind(name, inherited):
    base, derived = classes()
    owner, ledger = derived if inherited else base, Ledger()

    def seen():
        functions = [getattr(derived, name), getattr(derived(), name)]
        if name == "built_in":
            return [inspect.signature(function) for function in functions]
        return [(inspect.signature(f), inspect.getfullargspec(f), f.__name__) for f in functions]

    before, stock, result = dict(vars(owner)), getattr(owner, name), getattr(derived(), name)(3)
    signatures = seen()
    ledger.wrap(owner, name, adding(100))
    assert getattr(derived(), name)(3) == result + 100
    assert seen() == signatures and ledger.original(owner, name) == stock
    ledger.undo()
    assert vars(owner) == before


@pytest.mark.skipif(sys.version_info < (3, 8), reason="inspect ignores __text_signature__")
def test_a_decorated_function_shows_its_decorator_to_getfullargspec_alone():
    stock = contextlib.contextmanager(lambda x, y=2: (yield))
    owner = types.SimpleNamespace(value=stock)
    Ledger().wrap(owner, "value", adding(1))
    assert inspect.signature(owner.value) == inspect.signature(stock)
    assert inspect.getfullargspec(owner.value) == inspect.getfullargspec(stock)


def test_an_inherited_method_follows_its_base_whichever_was_wrapped_first():
    for order in ([0, 1], [1, 0]):
        owners, ledger = classes(), Ledger()
        stock = owners[0].method
        for at in order:
            ledger.wrap(owners[at], "method", adding([10, 100][at]))
        assert [owner().method(1, y=1) for owner in owners] == [11, 111]
        assert ledger.original(owners[1], "method") is stock
        ledger.undo()


def test_the_original_of_what_a_base_class_or_nobody_had():
    (base, derived), ledger = classes(), Ledger()
    stock = base.method
    ledger.wrap(base, "method", adding(1))
    ledger.set(base, "added", 1)
    assert ledger.original(derived, "method") is stock
    with pytest.raises(AttributeError):
        ledger.original(derived, "added")


def test_a_function_in_two_modules_gets_each_layer_once_in_any_order():
    for order in itertools.permutations(range(4)):
        one, two = types.SimpleNamespace(value=int), types.SimpleNamespace(value=int)
        other = types.SimpleNamespace(value=float)
        wraps = [(one, [], 1), (two, [], 10), (one, [two, other], 100), (two, [one], 1000)]
        ledgers = [Ledger(at) for at in order]
        for at, ledger in zip(order, ledgers):
            owner, also_in, amount = wraps[at]
            ledger.wrap(owner, "value", adding(amount), also_in)
        assert one.value() in (1101, 1111) and two.value() in (1110, 1111)
        assert other.value is float
        for ledger in ledgers:
            ledger.undo()
        assert one.value is two.value is int


def traced_by_hand(function):
    return functools.wraps(function)(lambda *args: function(*args) + 100)


def traced_by_wrapt(function):
    return wrapt.FunctionWrapper(function, lambda call, _, args, kwargs: call(*args) + 100)


@pytest.mark.parametrize("trace", [traced_by_hand, traced_by_wrapt])
def test_a_tracer_on_top_is_kept(trace):
    owner, ledger, again = types.SimpleNamespace(value=lambda: 0), Ledger(), Ledger()
    ledger.wrap(owner, "value", adding(1))
    tracer = owner.value = trace(owner.value)
    assert ledger.displaced() is None and owner.value() == 101
    ledger.undo()
    assert owner.value is tracer and tracer() == 100
    again.wrap(owner, "value", adding(1))
    assert owner.value() == 101
    again.undo()
    assert owner.value is tracer


def test_a_tracer_of_a_static_method_does_not_displace_ours():
    (base, _), ledger = classes(), Ledger()
    ledger.wrap(base, "static", adding(1))
    base.static = staticmethod(traced_by_hand(base.static))
    assert base.static(0) == 101 and ledger.displaced() is None


def test_what_another_library_has_replaced_is_named_and_left():
    owner, ledger = types.ModuleType("owner"), Ledger()
    ledger.set(owner, "value", "ours")
    owner.value = "theirs"
    assert ledger.displaced() == "owner.value"
    ledger.undo()
    assert owner.value == "theirs"


def test_a_cached_function_keeps_its_methods():
    owner = types.SimpleNamespace(value=functools.lru_cache()(lambda: 0))
    Ledger().wrap(owner, "value", adding(1))
    assert owner.value() == 1 and owner.value.cache_info().misses == 1


def test_a_replacement_is_pickled_under_a_name_that_stock_python_has():
    ledger = Ledger()
    ledger.wrap(os, "cpu_count", adding(0))  # it is defined in another module
    stored = pickle.dumps(os.cpu_count)
    ledger.undo()
    assert pickle.loads(stored) is os.cpu_count


def test_a_function_of_ours_takes_on_the_looks_of_the_one_that_it_replaces():
    (base, _), ledger = classes(), Ledger()
    stock = base.method
    ledger.set(base, "method", messages.some_of)
    assert base.method("abc", 1) == "a and 2 more" and messages.some_of.__name__ == "some_of"
    assert inspect.getfullargspec(base.method) == inspect.getfullargspec(stock)


def test_a_proxy_equals_its_original_and_neither_binds_nor_changes_in_a_copy():
    stock, ledger = math.floor, Ledger()
    ledger.wrap_in_proxy(math, "floor", adding(1))
    try:
        assert type("Holder", (), {"floor": math.floor})().floor(1.5) == 2
        assert math.floor in {stock} and copy.deepcopy(math.floor) is math.floor
        stored = pickle.dumps(math.floor)
    finally:
        ledger.undo()
    assert pickle.loads(stored) is math.floor is stock


def test_a_provided_module(monkeypatch):
    parent, child, ledger = types.ModuleType("parent"), types.ModuleType("parent.child"), Ledger()
    monkeypatch.setitem(sys.modules, "parent", parent)
    ledger.provide_module(child)
    assert importlib.import_module("parent.child") is parent.child is child
    assert importlib.util.find_spec("parent.child").name == "parent.child"
    ledger.undo()
    assert "parent.child" not in sys.modules and not hasattr(parent, "child")


def test_a_provided_module_that_was_replaced_is_left(monkeypatch):
    ledger, theirs = Ledger(), types.ModuleType("provided")
    ledger.provide_module(types.ModuleType("provided"))
    sys.modules["provided"] = theirs
    ledger.undo()
    assert sys.modules.pop("provided") is theirs


def test_a_cleanup_that_fails_does_not_stop_the_others(caplog):
    owner, ledger = types.SimpleNamespace(), Ledger()
    ledger.set(owner, "value", 1)
    ledger.on_undo(lambda: {}["this cleanup"])
    ledger.undo()
    assert vars(owner) == {} and "this cleanup" in caplog.text


def test_a_further_target_may_need_nothing():
    def apply(module, ledger):
        raise NotNeeded("all is well")

    ledger = Ledger()
    ledger.after_import("sys", apply)
    assert ledger.open


def test_ctrl_c_is_not_contained():
    ledger = Ledger()
    with pytest.raises(KeyboardInterrupt), ledger.contained():
        raise KeyboardInterrupt
    assert ledger.open


def forgetful(number, frame):
    del number, frame
    raise TimeoutError


def test_a_signal_handler_is_known_by_its_code_and_not_by_its_arguments():
    ledger, before = Ledger(), signal.signal(signal.SIGINT, forgetful)
    try:
        with pytest.raises(TimeoutError), ledger.contained():
            forgetful(signal.SIGINT, None)
    finally:
        signal.signal(signal.SIGINT, before)
    assert ledger.open
    with ledger.contained():
        (lambda number, frame: number / 0)(1, sys._getframe())
    assert not ledger.open
