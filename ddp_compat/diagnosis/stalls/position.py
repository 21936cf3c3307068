"""Where a thread is, read off its stack, so that a healthy step pays nothing for it."""

import linecache
import re
import time
from types import FrameType
from typing import Any, List, NamedTuple, Optional, Tuple

import torch

from ...core.callsite import module_of, stack, user_frame, user_line
from ...ddp import registry
from ...torch_api import groups

NOTHING = "nothing"
BACKWARD = "backward"
BARRIER = "barrier"
GPU = "the GPU"
REPAIR = "a repair"

_WAIT_ON_WORK = re.compile(r"\.wait\(\s*\)")


class Position(NamedTuple):
    steps: int
    waiting_in: str
    line: str
    call: Optional[float] = None  # tells one call at this line from the next


def position_of(innermost: FrameType, steps: int) -> Position:
    waiting_in, frame = _wait_in_torch(innermost)
    call = None
    if frame is not None:
        # A mark that lives and dies with the call. Keeping the frame would keep its tensors.
        call = frame.f_locals.setdefault("ddp_compat_first_seen", time.monotonic())
    elif _waits_on_work(innermost):
        waiting_in, call = "a collective", groups.collectives_issued(groups.default_group())
    return Position(steps, waiting_in, str(user_line(innermost)), call)


def _wait_in_torch(innermost: FrameType) -> Tuple[str, Optional[FrameType]]:
    for frame in stack(innermost):
        module, function = module_of(frame), frame.f_code.co_name
        if module == "ddp_compat.ddp.peers":
            return REPAIR if function == "meet" else BACKWARD, frame
        if module == "torch.distributed.distributed_c10d" and not function.startswith("_"):
            return BARRIER if "barrier" in function else f"a collective ({function})", frame
        if module == "torch.autograd" and function == "backward":
            return BACKWARD, frame
        if module == "torch.nn.parallel.distributed" and function == "__init__":
            return "a collective (the wrap)", frame
        if module == "torch.nn.parallel.distributed":
            return "a collective (the wrapper's forward)", frame
        if module == "torch.distributed.algorithms.join":
            return "a collective (join)", frame
        if module == "torch.nn.modules.module" or frame is user_frame(innermost):
            break  # the model is computing, or the user's code is
    return NOTHING, None


def _waits_on_work(innermost: FrameType) -> bool:
    """``work.wait()`` is C++ and has no frame. Python's own ``wait`` methods would have one."""
    return bool(
        _WAIT_ON_WORK.search(linecache.getline(innermost.f_code.co_filename, innermost.f_lineno))
    )


class GpuProgress:
    """nccl only queues a collective, so a rank waits wherever it next reads from the GPU."""

    def __init__(self) -> None:
        self._markers: List[Any] = []
        self._since = 0.0

    def stuck_for(self) -> float:
        """Seconds for which the GPU has not got as far as a marker that an earlier call queued."""
        if all(marker.query() for marker in self._markers):
            devices = {
                replica.inventory.first.device for replica in list(registry.replicas.values())
            }
            gpus = [device for device in devices if device.type == "cuda"]
            self._markers = [torch.cuda.default_stream(gpu).record_event() for gpu in gpus]
            self._since = time.monotonic()
        return time.monotonic() - self._since
