"""Put the models of a job on a device. ``TEST_DEVICE`` names a row of ``SETUPS``."""

import collections
import importlib
import os

import torch

Setup = collections.namedtuple("Setup", "type backend")
SETUPS = {
    "fake": Setup("fakegpu", "fakegpu"),
    "gloo": Setup("cuda", "gloo"),
    "nccl": Setup("cuda", "nccl"),
}
# NCCL refuses two ranks on one GPU, unless it takes them for two hosts or is told to allow it.
WAYS_TO_SHARE = {"NCCL_HOSTID": "host{rank}", "NCCL_MULTI_RANK_GPU_ENABLE": "1"}
SHARING = "DDP_COMPAT_TEST_SHARING"  # names the way to use


def has_two_nccl_ranks():
    return torch.cuda.device_count() > 1 or SHARING in os.environ


def device():
    """Where this rank's models are."""
    name = os.environ.get("TEST_DEVICE")
    if name is None:
        return torch.device("cpu")
    return torch.device(SETUPS[name].type, device_module().current_device())


def device_module():
    return getattr(torch, SETUPS[os.environ["TEST_DEVICE"]].type)


def prepare(rank):
    """Have every layer that is made from now on start on the device; return the back end.

    Other tensors stay on the CPU, so one that ddp_compat forgets to place is noticed.
    """
    setup = SETUPS[os.environ["TEST_DEVICE"]]
    if setup.type == "cuda":
        os.environ.update(NCCL_SOCKET_IFNAME="lo", NCCL_IB_DISABLE="1")
        if SHARING in os.environ:
            os.environ[os.environ[SHARING]] = WAYS_TO_SHARE[os.environ[SHARING]].format(rank=rank)
        torch.cuda.set_device(rank % torch.cuda.device_count())
    else:
        importlib.import_module(".fake_gpu", __package__).install()

    def move(module, name, tensor):
        if type(tensor) in (torch.Tensor, torch.nn.Parameter) and tensor.device.type == "cpu":
            moved = tensor.detach().to(device())
            if isinstance(tensor, torch.nn.Parameter):
                moved = torch.nn.Parameter(moved, tensor.requires_grad)
            torch.utils.swap_tensors(tensor, moved)

    torch.nn.modules.module.register_module_parameter_registration_hook(move)
    torch.nn.modules.module.register_module_buffer_registration_hook(move)
    return setup.backend
