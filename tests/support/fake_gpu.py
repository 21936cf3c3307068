"""``torch.fakegpu``: a device that runs on the CPU, and is as strict as CUDA and NCCL.

Its tensors are not CPU tensors, backward runs on a device thread, and its process group refuses CPU
tensors. Streams, events and graphs keep CUDA's rules, but every operator runs at once.
"""

import contextlib
import os
import sys
import time

import torch
import torch.distributed as dist
from torch._C._distributed_c10d import _create_work_from_future

NAME = "fakegpu"
_kernels = torch.library.Library("fake_gpu", "FRAGMENT")
_autocast = [torch.library.Library(name, "IMPL", "AutocastPrivateUse1") for name in ("_", "aten")]
_graph = None  # the one that is being captured
_sync_debug_mode = 0
queues_collectives = False  # as NCCL does; otherwise the host waits in each

is_available = is_initialized = lambda: True
current_device = lambda: 0  # noqa: E731
device_count = lambda: 1  # noqa: E731
manual_seed_all = synchronize = lambda *_: None
_is_in_bad_fork = bool
get_amp_supported_dtype = lambda: [torch.float16, torch.bfloat16]  # noqa: E731
get_rng_state = lambda *_: torch.get_rng_state()  # noqa: E731
set_rng_state = lambda state, *_: torch.set_rng_state(state)  # noqa: E731
device = lambda _: contextlib.nullcontext()  # noqa: E731


def get_sync_debug_mode():
    return _sync_debug_mode


def set_sync_debug_mode(mode):
    global _sync_debug_mode
    _sync_debug_mode = {"error": 2}.get(mode, mode)


def is_current_stream_capturing():
    return _graph is not None


def _refuse_in_capture():
    if _graph is not None:
        _graph.spoiled = True
        raise RuntimeError("operation not permitted when stream is capturing")


class CUDAGraph:
    """What is captured runs then and there, and not in ``replay``."""

    spoiled = False

    def capture_begin(self):
        global _graph
        _graph = self

    def capture_end(self):
        global _graph
        _graph = None
        if self.spoiled:
            raise RuntimeError("operation failed due to a previous error during capture")

    def replay(self):
        pass


class Event:
    def __init__(self, works):
        self._works = list(works)

    def query(self):
        _refuse_in_capture()
        return all(work.is_completed() for work in self._works)


class Stream:
    def __init__(self):
        self.unfinished = []

    @property
    def device(self):
        return torch.device(NAME, 0)

    def record_event(self):
        return Event(self.unfinished)


_current = _default = Stream()  # for every thread, as backward takes the stream of forward
default_stream = lambda *_: _default  # noqa: E731
current_stream = lambda *_: _current  # noqa: E731


@contextlib.contextmanager
def stream(chosen):
    global _current
    before, _current = _current, chosen
    yield
    _current = before


def _before_read():
    _refuse_in_capture()
    if _sync_debug_mode:
        raise RuntimeError("called a synchronizing operation")
    while not Event(_current.unfinished).query():
        time.sleep(0.05)


def _on_host(tensors):
    if any(tensor.device.type != NAME for tensor in tensors):
        raise RuntimeError("No backend type associated with device type cpu")
    return [torch.ops.fake_gpu.on_host(tensor.detach()) for tensor in tensors]


class Group(dist.ProcessGroup):
    def __init__(self, store, rank, size, timeout):
        super().__init__(rank, size)
        self._gloo = dist.ProcessGroupGloo(store, rank, size, timeout)

    def getBackendName(self):
        return NAME

    def _done(self, work, result):
        if queues_collectives:  # the results are right if the other ranks come within a second
            deadline = time.monotonic() + 1
            while not work.is_completed() and time.monotonic() < deadline:
                time.sleep(0.001)
            _current.unfinished.append(work)
        else:
            work.wait()
        future = torch.futures.Future()
        future.set_result(result)
        return _create_work_from_future(future)

    def allreduce(self, tensors, *options):
        return self._done(self._gloo.allreduce(_on_host(tensors), *options), tensors)

    def broadcast(self, tensors, *options):
        return self._done(self._gloo.broadcast(_on_host(tensors), *options), tensors)

    def allgather(self, outputs, inputs, *options):
        work = self._gloo.allgather(list(map(_on_host, outputs)), _on_host(inputs), *options)
        return self._done(work, outputs[0])

    def barrier(self, opts=None):
        return self._gloo.barrier()


def _linear_under_autocast(*tensors):
    with torch.autocast(NAME, enabled=False):
        return torch.nn.functional.linear(*(tensor.half() for tensor in tensors))


def install():
    """Register the device, and a back end of the same name."""
    torch.ops.load_library(os.environ["TEST_FAKE_GPU"])
    _kernels.impl("before_read", _before_read, "CompositeExplicitAutograd")
    _autocast[0].fallback(torch.library.fallthrough_kernel)
    _autocast[1].impl("linear", _linear_under_autocast)
    torch.utils.rename_privateuse1_backend(NAME)
    torch._register_device_module(NAME, sys.modules[__name__])
    guard = torch.utils.backend_registration._DummyDeviceGuard()
    torch._C._acc.register_python_privateuseone_device_guard(guard)
    dist.Backend.register_backend(NAME, Group, devices=[NAME])
    torch.cuda.CUDAGraph = CUDAGraph
    globals()["__name__"] = "torch." + NAME  # so that no frame here is taken for the user's
