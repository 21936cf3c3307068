"""The scale of one loss."""

from typing import Optional, Union

_FIRST_SCALE = 2.0**16
_STEPS_TO_GROW = 2000


class LossScaler:
    """The attributes have apex's names, because scripts read and set them."""

    def __init__(
        self,
        loss_scale: Union[str, float],
        min_loss_scale: Optional[float] = None,
        max_loss_scale: float = 2.0**24,
    ) -> None:
        self.dynamic = loss_scale == "dynamic"
        self._loss_scale = min(_FIRST_SCALE, max_loss_scale) if self.dynamic else float(loss_scale)
        self._min_loss_scale = min_loss_scale
        self._max_loss_scale = max_loss_scale
        self._scale_seq_len = _STEPS_TO_GROW
        self._unskipped = 0

    def loss_scale(self) -> float:
        return self._loss_scale

    def update(self, overflowed: bool) -> None:
        if overflowed:
            self._loss_scale = max(self._loss_scale / 2, self._min_loss_scale or 0)
            self._unskipped = 0
            return
        self._unskipped += 1
        if self.dynamic and self._unskipped == self._scale_seq_len:
            self._loss_scale = min(self._loss_scale * 2, self._max_loss_scale)
            self._unskipped = 0
