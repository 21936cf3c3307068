"""Compare what a child sees of CUDA with what its parent saw.

Only the script's own questions are observed. Asking any ourselves could initialise CUDA.
"""

import json
import os
from typing import Any, Callable, Dict, Optional, Tuple

from ..core import messages
from ..core.callsite import user_line
from ..core.ledger import Ledger
from ..internals import cuda as cuda_internals
from ..internals.compiler import skipped_when_compiling
from .visible_devices import hides_all

RECORD = "_DDP_COMPAT_SAW_CUDA"


class Lineage:
    def __init__(self, at_start: Dict[str, Optional[str]]) -> None:
        self._at_start = at_start
        self._recorded_by = 0

    def observe(self, cuda: Any, ledger: Ledger) -> None:
        for question in ("is_available", "device_count"):
            ledger.wrap(cuda, question, self._around_question, adapt=skipped_when_compiling)
        ledger.wrap(cuda, cuda_internals.START_FUNCTION, self._around_start)

    def _around_question(self, ask: Callable[..., Any], args: Tuple[Any, ...], kwargs: Any) -> Any:
        answer = ask(*args, **kwargs)
        if answer:
            self._record()
        elif RECORD in os.environ:
            self._explain()
        return answer

    def _around_start(self, start: Callable[..., Any], args: Tuple[Any, ...], kwargs: Any) -> Any:
        try:
            result = start(*args, **kwargs)
        except (RuntimeError, AssertionError):
            self._explain()
            raise
        self._record()
        return result

    def _record(self) -> None:
        """For children to inherit. A forked child can still count devices that it cannot use."""
        if not self._recorded_by:
            self._recorded_by = os.getpid()
            os.environ[RECORD] = json.dumps({"pid": os.getpid(), "environment": self._at_start})

    def _explain(self) -> None:
        try:
            parent = json.loads(os.environ[RECORD])
            pid, before = parent["pid"], dict(parent["environment"])
        except (KeyError, TypeError, ValueError):
            return
        visible = os.environ.get("CUDA_VISIBLE_DEVICES")
        if pid == os.getpid() or (visible is not None and hides_all(visible)):
            return
        rank = os.environ.get("RANK") or os.environ.get("LOCAL_RANK")
        who = f"Process {os.getpid()}" + (f" (rank {rank})" if rank else "")
        messages.say(
            "child-cuda",
            f"{who} finds no CUDA at {user_line()}, though its parent ({pid}) did."
            f" {self._diagnosis(before)}",
            cause=os.getpid(),
        )

    def _diagnosis(self, before: Dict[str, Optional[str]]) -> str:
        if cuda_internals.forked_after_start():
            return (
                "It was forked after CUDA started. Use the 'spawn' start method, or fork earlier."
            )
        changed = [name for name in self._at_start if before.get(name) != os.environ.get(name)]
        if not changed:
            return (
                f"{', '.join(self._at_start)} are as the parent had them at its start. Try"
                " python -m ddp_compat --doctor."
            )
        differences = "; ".join(
            f"{name} was {_shown(before.get(name))} and is {_shown(os.environ.get(name))}"
            for name in changed
        )
        culprit = " (import cv2 rewrites LD_LIBRARY_PATH)" if "LD_LIBRARY_PATH" in changed else ""
        return (
            f"Since the parent started, {differences}{culprit}. Restore that before starting"
            " children, or start every rank at once with --nproc-per-node."
        )


def _shown(value: Optional[str]) -> str:
    return "unset" if value is None else repr(value)
