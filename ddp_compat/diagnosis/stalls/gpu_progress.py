"""nccl only queues a collective, so a rank waits wherever it next reads from the GPU."""

import threading
import time
from typing import Any, List, Set, Tuple

import torch

from ...core.arguments import Call, with_parameters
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
            ledger.wrap(graph, "capture_begin", with_parameters(self._capture_begin))
            ledger.wrap(graph, "capture_end", with_parameters(self._capture_end))

    def _capture_begin(self, original: Call, graph: Any, *args: Any, **kwargs: Any) -> Any:
        with self._asking:
            self._captures.add(id(graph))
        try:
            return original(graph, *args, **kwargs)
        except BaseException:
            self._captures.discard(id(graph))
            raise

    def _capture_end(self, original: Call, graph: Any, *args: Any, **kwargs: Any) -> Any:
        try:
            return original(graph, *args, **kwargs)
        finally:
            self._captures.discard(id(graph))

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
