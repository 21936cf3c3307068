import pytest

from ddp_compat.launch.address import Address, Unusable, resolve


@pytest.fixture(autouse=True)
def launched(monkeypatch):
    variables = dict(RANK="1", WORLD_SIZE=" 4\r", MASTER_ADDR="127.0.0.1", MASTER_PORT="29500")
    for name, value in variables.items():
        monkeypatch.setenv(name, value)


@pytest.mark.parametrize(
    "arguments, address",
    [
        ({}, Address(1, 4, "127.0.0.1", 29500)),
        ({"rank": 2, "world_size": -1}, Address(2, 4, "127.0.0.1", 29500)),
        ({"init_method": "tcp://[::1]:7?rank=0&world_size=2"}, Address(0, 2, "::1", 7)),
        ({"backend": "MPI"}, None),
        ({"store": object()}, None),
        ({"init_method": "etcd://127.0.0.1:7"}, None),
    ],
)
def test_where_ranks_meet(arguments, address):
    assert resolve(arguments) == address


@pytest.mark.parametrize(
    "method, words",
    [
        ("tcp://127.0.0.1:7", "Pass rank= and world_size="),
        ("tcp://127.0.0.1:70000?rank=0&world_size=2", "is 70000"),
        ("tcp://127.0.0.1?rank=0&world_size=2", "init_method's port"),
    ],
)
def test_what_cannot_work(method, words):
    with pytest.raises(Unusable, match=words):
        resolve({"init_method": method})
