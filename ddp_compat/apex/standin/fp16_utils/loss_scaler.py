"""Loss scalers for scripts that scale and unscale by hand."""

from typing import Any, Iterable, Tuple

from torch import Tensor


class LossScaler:
    """A scale that never changes."""

    def __init__(self, scale: float = 1) -> None:
        self.cur_scale = scale

    @property
    def loss_scale(self) -> float:
        """Return the present scale."""
        return self.cur_scale

    def has_overflow(self, params: Iterable[Tensor]) -> bool:
        """Return False, because a static scale skips no step."""
        return False

    def update_scale(self, overflow: bool) -> None:
        """Keep the scale as it is."""

    def scale_gradient(self, module: Any, grad_in: Any, grad_out: Any) -> Tuple[Tensor, ...]:
        """Scale a module's gradients, as its backward hook."""
        return tuple(gradient * self.cur_scale for gradient in grad_in)

    def backward(self, loss: Any, retain_graph: bool = False) -> None:
        """Run the backward pass of the scaled loss."""
        (loss * self.cur_scale).backward(retain_graph=retain_graph)


class DynamicLossScaler(LossScaler):
    """A scale that falls at each overflow, and rises after ``scale_window`` steps without one."""

    def __init__(
        self, init_scale: float = 2**32, scale_factor: float = 2.0, scale_window: int = 1000
    ) -> None:
        super().__init__(init_scale)
        self.scale_factor = scale_factor
        self.scale_window = scale_window
        self.cur_iter = 0
        self.last_overflow_iter = -1

    def has_overflow(self, params: Iterable[Tensor]) -> bool:
        """Return whether the gradient of any of the parameters is not finite."""
        return any(p.grad is not None and self._has_inf_or_nan(p.grad) for p in params)

    @staticmethod
    def _has_inf_or_nan(x: Tensor) -> bool:
        return not x.float().sum().isfinite()

    def update_scale(self, overflow: bool) -> None:
        """Count a step, and adjust the scale."""
        if overflow:
            self.last_overflow_iter = self.cur_iter
            self.cur_scale = max(1, self.cur_scale / self.scale_factor)
        elif (self.cur_iter - self.last_overflow_iter) % self.scale_window == 0:
            self.cur_scale *= self.scale_factor
        self.cur_iter += 1
