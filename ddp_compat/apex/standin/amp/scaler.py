"""The scale of one loss."""

from typing import Optional, Union


class LossScaler:
    """Its attributes have apex's names, because scripts read, set and pickle them."""

    def __init__(
        self,
        loss_scale: Union[str, float],
        init_scale: float = 2.0**16,
        scale_factor: float = 2.0,  # apex takes this, and halves and doubles whatever it is
        scale_window: int = 2000,
        min_loss_scale: Optional[float] = None,
        max_loss_scale: float = 2.0**24,
    ) -> None:
        self.dynamic = loss_scale == "dynamic"
        self._loss_scale = min(init_scale, max_loss_scale) if self.dynamic else float(loss_scale)
        self._min_loss_scale = min_loss_scale
        self._max_loss_scale = max_loss_scale
        self._scale_seq_len = scale_window
        self._unskipped = 0

    def loss_scale(self) -> float:
        """Return the present scale."""
        return self._loss_scale

    def update(self, overflowed: bool) -> None:
        """Halve the scale after an overflow, and double a dynamic one after a run without."""
        if overflowed:
            self._loss_scale = max(self._loss_scale / 2, self._min_loss_scale or 0)
            self._unskipped = 0
            return
        self._unskipped += 1
        if self.dynamic and self._unskipped == self._scale_seq_len:
            self._loss_scale = min(self._loss_scale * 2, self._max_loss_scale)
            self._unskipped = 0
