"""The engine on a small table of its own, whose target is a module made for each test."""

import itertools
import sys
import types

import pytest

from ddp_compat.core import messages, settings
from ddp_compat.core.engine import Engine
from ddp_compat.core.patch import Hook, NotNeeded, Patch


@pytest.fixture
def target(monkeypatch):
    module = types.ModuleType("target")
    module.call = module.stock = lambda: ""
    monkeypatch.setitem(sys.modules, "target", module)
    monkeypatch.setattr(messages, "_logged", set())
    for variable in (settings.ENABLE, settings.DISABLE, settings.STRICT):
        monkeypatch.delenv(variable, raising=False)
    return module


@pytest.fixture
def hook(monkeypatch, target):
    """Make a hook of a function, as if it stood in a file of the package."""
    code = types.ModuleType("ddp_compat.made_up")
    monkeypatch.setitem(sys.modules, code.__name__, code)

    def make(apply, **options):
        name = f"apply{len(vars(code))}"
        setattr(code, name, apply)
        return Hook("target", "made_up:" + name, **options)

    return make


def appends(letter):
    """The result of ``target.call()`` lists the patches, from the innermost."""
    return lambda module, ledger: ledger.wrap(module, "call", lambda call, *_: call() + letter)


@pytest.fixture
def engine(hook):
    patches = [Patch(name, "", hook(appends(name)), default=name in "ab") for name in "abcd"]
    return Engine(patches, {"my-group": ("b", "c", "d")}, {})


def between_two_others(hook, *hooks):
    patches = [Patch("a", "", hook(appends("a"))), Patch("x", "", *hooks)]
    return Engine([*patches, Patch("b", "", hook(appends("b")))], {}, {})


def states(engine):
    return [line.state for line in engine.status().values()]


def test_patches_wrap_in_the_order_of_the_table(engine, target):
    for order in itertools.permutations("abcd"):
        for count, name in enumerate(order, 1):
            engine.enable(name)
            assert target.call() == "".join(sorted(order[:count]))
        for count, name in enumerate(order, 1):
            engine.disable(name)
            assert target.call() == "".join(sorted(order[count:]))
        assert target.call is target.stock


def test_opt_ins_and_groups_through_the_functions(engine, target):
    engine.enable()
    assert target.call() == "ab"
    assert (states(engine)[2], engine.status()["c"].why) == ("off", "it needs --enable c")
    engine.enable(" My_Group ")
    engine.enable()
    assert target.call() == "abcd" and states(engine) == ["applied"] * 4
    engine.disable("c")
    assert target.call() == "abd"
    engine.disable("my-group")
    assert target.call() == "a" and engine.status()["b"].why == "disabled"
    engine.disable()
    engine.enable("d")
    assert target.call() == "d"


@pytest.mark.parametrize(
    "enable, disable, expected",
    [
        ("", "", "ab"),
        ("d", "", "abd"),
        ("MY_GROUP\r", "", "abcd"),
        ("my-group", "c", "abd"),
        ("c", "my-group", "ac"),
        ("my-group", "my-group", "a"),
        ("my-group", "all", "bcd"),
        ("a, c", "all, c", "a"),
        ("all", "", "ab"),
    ],
)
def test_opt_ins_and_groups_through_the_variables(
    engine, target, monkeypatch, enable, disable, expected
):
    monkeypatch.setenv(settings.ENABLE, enable)
    monkeypatch.setenv(settings.DISABLE, disable)
    engine.enable_from_environment()
    assert target.call() == expected


def test_a_hook_that_needs_its_name(hook, target):
    engine = between_two_others(hook, hook(appends("x"), by_name=True))
    engine.enable()
    assert target.call() == "ab" and engine.status()["x"].why == "here it needs --enable x"
    engine.enable("x")
    assert target.call() == "axb" and states(engine) == ["applied"] * 3
    engine.disable()
    engine.enable()
    assert target.call() == "ab"


def finds_nothing_to_do(module, ledger):
    appends("x")(module, ledger)
    raise NotNeeded("all is well")


def test_a_hook_gives_its_own_reason_not_to_apply(hook, target, caplog):
    for idle in (hook(finds_nothing_to_do), hook(appends("x"), when=lambda: "all is well")):
        engine = between_two_others(hook, idle, hook(appends("s"), supporting=True))
        engine.enable()
        line = engine.status()["x"]
        assert (line.state, line.why, target.call()) == ("not needed", "all is well", "asb")
        engine.disable()
    assert caplog.text == ""


def oops(*_):
    raise KeyError("oops")


def raises_half_way(module, ledger):
    ledger.set(module, "added", True)
    appends("x")(module, ledger)
    oops()


def goes_on_after_a_part_has_failed(module, ledger):
    ledger.after_import("target", oops)
    ledger.set(module, "added", True)
    appends("x")(module, ledger)


FAULTS = {
    "no such file": (lambda hook: Hook("target", "missing:apply"), "ddp_compat.missing"),
    "no such function": (lambda hook: Hook("target", "made_up:missing"), "'missing'"),
    "no such attribute": (
        lambda hook: hook(lambda _, ledger: ledger.wrap(Patch, "missing", oops)),
        "no attribute 'missing'",
    ),
    "in the condition": (lambda hook: hook(appends("x"), when=oops), "oops"),
    "half-way": (lambda hook: hook(raises_half_way), "oops"),
    "in a part": (lambda hook: hook(goes_on_after_a_part_has_failed), "oops"),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_patch_fails_alone_even_in_strict_mode(hook, target, caplog, monkeypatch, fault):
    monkeypatch.setenv(settings.STRICT, "1")
    make, cause = FAULTS[fault]
    engine = between_two_others(hook, hook(appends("1")), make(hook), hook(appends("2")))
    engine.enable()
    engine.enable("x")
    assert target.call() == "ab" and not hasattr(target, "added")
    assert states(engine) == ["applied", "failed", "applied"] and cause in engine.status()["x"].why
    (message,) = caplog.messages
    assert message.startswith("[ddp_compat x]") and cause in message


def test_an_error_while_watching_fails_the_patch_until_it_is_enabled_anew(hook, target, caplog):
    ledgers = []
    keeps_its_ledger = hook(lambda _, ledger: ledgers.append(ledger))
    engine = between_two_others(hook, keeps_its_ledger, hook(appends("x")))
    engine.enable()
    for error in (KeyError("first"), KeyError("second")):
        with ledgers[0].contained():
            raise error
    assert target.call() == "ab" and engine.status()["x"].why == "KeyError: 'first'"
    engine.disable("x")
    engine.enable("x")
    with ledgers[0].contained():
        raise KeyError("from before")
    assert target.call() == "axb" and len(caplog.messages) == 1


def test_code_loads_only_when_its_target_does(script, tmp_path, monkeypatch, target):
    script("", "arrives_late.py")
    monkeypatch.syspath_prepend(str(tmp_path))
    engine = Engine([Patch("x", "", Hook("arrives_late", "missing:apply"))], {}, {})
    engine.enable()
    assert states(engine) == ["waiting for an import"]
    __import__("arrives_late")
    del sys.modules["arrives_late"]
    assert states(engine) == ["failed"]
