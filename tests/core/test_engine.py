import inspect
import itertools
import shutil

import pytest
import torch

from ..support.jobs import alone, run
from ..support.processes import ROOT, python, succeeds

STATE = "print(ddp_compat.status()['recast'].state)"


def test_before_and_after_torch():
    before = (
        f"import ddp_compat, sys; print('torch' in sys.modules); {STATE}; import torch; {STATE}"
    )
    assert succeeds(python("-c", before)).out == "False\nwaiting for an import\napplied\n"
    assert succeeds(python("-c", f"import torch, ddp_compat; {STATE}")).out == "applied\n"


def test_disabled_before_torch_arrives():
    source = f"import ddp_compat; ddp_compat.disable(); import torch; {STATE}"
    source += f"; ddp_compat.enable(); {STATE}"
    assert succeeds(python("-c", source)).out == "off\napplied\n"


def snapshot():
    import argparse

    dist, wrapper = torch.distributed, torch.nn.parallel.DistributedDataParallel
    owners = [dist, dist.distributed_c10d, dist.Reducer, torch.autograd, torch.cuda, wrapper]
    owners += [torch.nn.Module, torch.optim.Optimizer, argparse.ArgumentParser]
    return {(id(owner), name): value for owner in owners for name, value in vars(owner).items()}


def changed_since(before):
    return {key: value for key, value in snapshot().items() if before.get(key) is not value}


def every_order():
    before = snapshot()
    import ddp_compat

    patched = changed_since(before)
    for key, value in patched.items():
        if inspect.isfunction(before[key]):
            assert inspect.signature(value) == inspect.signature(before[key])
    for order in itertools.permutations(["stall", "rendezvous", "recast"]):
        ddp_compat.enable()
        ddp_compat.enable(*order)
        assert changed_since(before).keys() == patched.keys()
        for name in order:
            ddp_compat.disable(name)
            assert ddp_compat.status()[name].state == "off"
        assert ddp_compat.status()["drift"].state == "applied"
        ddp_compat.disable()
        ddp_compat.disable("all")
        assert changed_since(before) == {}
    return len(patched)


def test_any_order_restores_torch_and_keeps_signatures():
    assert alone(every_order, shim=False) > 10


def unknown_name():
    import ddp_compat

    for function in (ddp_compat.enable, ddp_compat.disable):
        with pytest.raises(ValueError, match="'recats'.*amp-order.*recast"):
            function("drift", "recats")
    return ddp_compat.status()["drift"].state


def test_an_unknown_name_changes_nothing():
    assert alone(unknown_name) == "applied"


def states():
    import ddp_compat

    return {name: line.state for name, line in ddp_compat.status().items()}


def test_variables():
    outcome = run(states, ranks=1, DDP_COMPAT_DISABLE=" ALL ", DDP_COMPAT_ENABLE="Recast ,typo")
    assert [name for name, state in outcome.results[0].items() if state != "off"] == ["recast"]
    assert outcome.said("Ignored in DDP_COMPAT_ENABLE: unknown patch 'typo'")


def replaced_by_another_library():
    torch.cuda.is_available = lambda: False
    return states()["child-cuda"]


def test_status_reads_the_live_attribute():
    assert alone(replaced_by_another_library) == "failed"


def test_a_patch_is_one_file_and_its_failure_is_contained(script, tmp_path):
    shutil.copytree(str(ROOT / "ddp_compat"), str(tmp_path / "ddp_compat"))
    source = """
        from ..core.patch import Hook, Patch

        def apply(module, ledger):
            ledger.set(module, "half_done", True)
            raise KeyError("oops")

        PATCH = Patch("broken", Hook("colorsys", apply))
    """
    script(source, "ddp_compat/patches/broken.py")
    check = """
        import ddp_compat, colorsys, argparse
        ddp_compat.enable()
        status = ddp_compat.status()
        print(hasattr(colorsys, "half_done"), status["broken"].state, status["local-rank"].state)
    """
    finished = succeeds(python(script(check)))
    assert finished.out == "False failed applied\n"
    assert finished.err.count("[ddp_compat broken]") == 1 and "oops" in finished.err
