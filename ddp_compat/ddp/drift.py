"""Notice replicas that differ. Nothing is changed: there is no knowing which rank is right."""

from typing import Dict, List, Optional, Sequence, Tuple

from torch import Tensor

from ..torch_api import streams
from . import optimizers
from .checkin import AWAITING_OPTIMIZER, NOT_COMPARING, Report, differ
from .digest import digests_of
from .drift_recheck import DriftRecheck
from .guard import active_patches, watching_for_drift
from .peers import checksum


def guarded_digests(tensors: Sequence[Tensor]) -> List[str]:
    """Return the digests, or none if drift is off, or fails here, or a graph is being captured."""
    with watching_for_drift:
        if "drift" in active_patches and tensors and not streams.is_capturing(tensors[0].device):
            with streams.reading_from(tensors[0].device):
                return digests_of(tensors)
    return []


class DriftDetector:
    """This owns the digests of one wrapper's parameters, and what the check-ins said of them.

    Frozen parameters count only while no rank changes them: one that changes is that rank's own,
    like a buffer, or an average that it keeps.
    """

    def __init__(self) -> None:
        self.watching = True
        self.agreed_at = 0  # the last step at which the trained parameters were seen equal
        self.recheck: Optional[DriftRecheck] = None  # while there is one, every step checks in
        self._digests: List[str] = []
        self._frozen: Dict[int, Tuple[Tensor, str]] = {}  # by id, as of the last check-in
        self._frozen_shapes: Optional[List[object]] = None  # None once they are not compared
        self._frozen_differed = False

    def start_from(self, frozen: Sequence[Tensor], step: int) -> None:
        """Note that every rank has just taken rank 0's parameters."""
        self.cancel_recheck()
        self.agreed_at, self._frozen_differed = step, False
        self._frozen, self._frozen_shapes = {}, [tensor.shape for tensor in frozen]

    def stop(self) -> None:
        """Compare no more."""
        self.watching = False

    def cancel_recheck(self) -> bool:
        """Cancel the pending recheck; return whether one was pending."""
        recheck, self.recheck = self.recheck, None
        if recheck is not None:
            recheck.close()
        return recheck is not None

    def add_to(
        self, report: Report, trained: List[Tensor], frozen: List[Tensor], with_gradients: bool
    ) -> Report:
        """Fill in this rank's checksums. Gradients count under a hook that may not average."""
        if not self.watching:
            return report
        digests = self.recheck.digests if self.recheck else guarded_digests(trained)
        if digests is None:
            return report._replace(weights=AWAITING_OPTIMIZER)
        self._digests = digests
        gradients = [p.grad for p in trained if p.grad is not None] if with_gradients else []
        if not self._digests or (with_gradients and not gradients):
            return report
        return report._replace(
            weights=checksum(self._digests),
            gradients=checksum(guarded_digests(gradients)),
            frozen_weights=self._frozen_checksum(frozen),
        )

    def _frozen_checksum(self, frozen: List[Tensor]) -> int:
        if [tensor.shape for tensor in frozen] != self._frozen_shapes:
            return NOT_COMPARING
        before = self._frozen
        self._frozen = {id(t): (t, digest) for t, digest in zip(frozen, guarded_digests(frozen))}
        if any(before[key][1] != self._frozen[key][1] for key in before.keys() & self._frozen):
            self._frozen, self._frozen_shapes = {}, None
            return NOT_COMPARING
        return checksum([digest for _, digest in self._frozen.values()])

    def judge(
        self, reports: List[Report], trained: List[Tensor], step: int
    ) -> List[Tuple[Tensor, str]]:
        """Return the parameters and digests among which ranks surely differ, or else nothing.

        Every rank judges the same reports, so all come to the same verdict.
        """
        weights = {report.weights for report in reports}
        if AWAITING_OPTIMIZER in weights and NOT_COMPARING not in weights:
            return []
        rechecked = self.cancel_recheck()
        if NOT_COMPARING in weights:
            return []
        if differ(reports, "gradients"):
            self.watching = False  # the hook leaves the replicas different on purpose
            return []
        if differ(reports, "weights") and not rechecked:
            self.recheck = DriftRecheck(lambda: guarded_digests(trained), optimizers.of(trained))
            return []
        if differ(reports, "weights"):
            self.watching = False
            return list(zip(trained, self._digests))
        compared = all(report.frozen_weights != NOT_COMPARING for report in reports)
        differed, self._frozen_differed = (
            self._frozen_differed,
            compared and differ(reports, "frozen_weights"),
        )
        if differed and self._frozen_differed:
            self.watching = False
            return list(self._frozen.values())
        if not self._frozen_differed:
            self.agreed_at = step
        return []
