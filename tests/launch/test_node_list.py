import itertools
import random
import shutil
import subprocess

import pytest

from ddp_compat.launch.node_list import first_host


def random_list(rng):
    """Return a compressed list, and its hosts, which are built without parsing it."""
    entries, hosts = [], []
    for _ in range(rng.randint(1, 3)):
        text = rng.choice(["gpu", "n", "a100-", "node.x_", "c2n"])
        choices = [[text]]
        for separator in ["", "-r"][: rng.randint(0, 2)]:
            spans, numbers, width = [], [], rng.randint(1, 4)
            for _ in range(rng.randint(1, 3)):
                low, count = rng.randint(0, 120), rng.randint(1, 3)
                span = [str(number).zfill(width) for number in range(low, low + count)]
                spans.append(span[0] if count == 1 else f"{span[0]}-{span[-1]}")
                numbers += span
            text += f"{separator}[{','.join(spans)}]"
            choices.append([separator + number for number in numbers])
        entries.append(text)
        hosts += map("".join, itertools.product(*choices))
    return ",".join(entries), hosts


def test_the_first_host_of_random_lists():
    rng = random.Random(0)
    for _ in range(500):
        text, hosts = random_list(rng)
        assert first_host(text) == first_host(f" {text}\r\n") == hosts[0], text


def test_a_damaged_list_gives_a_host_name_or_nothing():
    rng = random.Random(1)
    for _ in range(500):
        text = random_list(rng)[0]
        at = rng.randrange(len(text))
        host = first_host(text[:at] + rng.choice(["", "[", "]", ",", " ", "("]) + text[at + 1 :])
        assert host is None or (host and not set(host) & set("[](), ")), text


@pytest.mark.parametrize("text", ["", "n[1-", "n[]", "n[a-b]", "n]1[", "n[1[2]]", "(null)", ",n"])
def test_odd_lists(text):
    assert first_host(text) is None


@pytest.mark.skipif(not shutil.which("scontrol"), reason="needs SLURM")
def test_agrees_with_scontrol(tmp_path):
    config = tmp_path / "slurm.conf"
    config.write_text("ClusterName=test\nSlurmctldHost=localhost(127.0.0.1)\n")
    rng = random.Random(2)
    for text in [random_list(rng)[0] for _ in range(40)]:
        command = [shutil.which("scontrol"), "show", "hostnames", text]
        hosts = subprocess.check_output(command, env={"SLURM_CONF": str(config)}, timeout=30)
        assert first_host(text) == hosts.decode().split()[0], text
