import pytest

from ddp_compat.launch.visible_devices import is_well_formed


@pytest.mark.parametrize(
    "value", ["", "-1", "0", "1, 0", "GPU-8932f937-d72c", "MIG-GPU-89-d7/1/0,2"]
)
def test_well_formed_devices(value):
    assert is_well_formed(value)


@pytest.mark.parametrize("value", ["[0,1]", "0 1", "0;1", "'0'", "0,0", "cuda:0", "0-3", "all"])
def test_malformed_devices(value):
    assert not is_well_formed(value)
