"""nccl only queues a collective, so a rank waits wherever it next reads from the GPU."""

import threading
import time
from typing import Any, List, Set, Tuple

import torch

from ...core.arguments import Args, Call, Kwargs
from ...core.ledger import Ledger
from ...ddp import registry
from ...torch_api import streams


class GpuProgress:
    """Owns the markers that the watchdog queues, and knows when it must leave CUDA alone.

    While any thread captures a graph, a question to CUDA from another thread spoils the capture.
    """

    def __init__(self, ledger: Ledger) -> None:
        self._markers: List[Tuple[torch.device, Any]] = []
        self._since = 0.0
        self._captures: Set[int] = set()
        self._asking = threading.Lock()
        graph = getattr(torch.cuda, "CUDAGraph", None)
        if hasattr(graph, "capture_begin"):
            ledger.wrap(graph, "capture_begin", self._around_capture_begin)
            ledger.wrap(graph, "capture_end", self._around_capture_end)

    def _around_capture_begin(self, begin: Call, args: Args, kwargs: Kwargs) -> Any:
        with self._asking:
            self._captures.add(id(args[0]))
        try:
            return begin(*args, **kwargs)
        except BaseException:
            self._captures.discard(id(args[0]))
            raise

    def _around_capture_end(self, end: Call, args: Args, kwargs: Kwargs) -> Any:
        try:
            return end(*args, **kwargs)
        finally:
            self._captures.discard(id(args[0]))

    def stuck_for(self) -> float:
        """Return for how long the GPU has not reached a marker that an earlier call queued."""
        with self._asking:
            if self._captures:
                return 0.0
            if all(_is_reached(*marker) for marker in self._markers):
                queues = [one.stream for one in registry.tracked if one.stream]
                self._markers = [(stream.device, stream.record_event()) for stream in queues]
                self._since = time.monotonic()
        return time.monotonic() - self._since


def _is_reached(device: torch.device, marker: Any) -> bool:
    with streams.module_of(device).device(device):  # or this thread would start CUDA on GPU 0
        return bool(marker.query())
