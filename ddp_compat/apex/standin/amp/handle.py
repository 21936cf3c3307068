"""``scale_loss``, and the handle of the API from before ``initialize``."""

import contextlib
from typing import Any, ContextManager, Iterable, Iterator, Optional, Union

import torch
from torch import Tensor

from . import casting, decorators, gradients
from . import optimizers as amp_optimizers
from ._amp_state import _amp_state
from .properties import Properties, properties_for
from .scaler import LossScaler


@contextlib.contextmanager
def scale_loss(
    loss: Tensor,
    optimizers: Any,
    loss_id: int = 0,
    model: Any = None,
    delay_unscale: bool = False,
    delay_overflow_check: bool = False,
) -> Iterator[Tensor]:
    """Yield the scaled loss. When the block ends, the optimizers' gradients are unscaled."""
    if not hasattr(_amp_state, "opt_properties"):
        raise RuntimeError("Call amp.initialize before amp.scale_loss.")
    if not _amp_state.opt_properties.enabled:
        yield loss
        return
    scaler = _amp_state.loss_scalers[loss_id]
    scale = scaler.loss_scale()
    if scale == 1 and not scaler.dynamic and not _amp_state.opt_properties.master_weights:
        yield loss.float()
        return

    optimizers = [optimizers] if amp_optimizers.is_optimizer(optimizers) else list(optimizers)
    stashes = [optimizer._amp_stash for optimizer in optimizers]
    unscaled = [
        o for o, stash in zip(optimizers, stashes) if not stash.params_have_scaled_gradients
    ]
    gradients.scale_earlier(unscaled, scale)
    for stash in stashes:
        stash.params_have_scaled_gradients = True
    # If the block raises, the gradients stay scaled, and the next block knows it.
    yield loss.float() * scale
    if delay_unscale:
        return

    overflowed = gradients.unscale(optimizers, scale, scaler.dynamic and not delay_overflow_check)
    if not delay_overflow_check:
        scaler.update(overflowed)
    for stash in stashes:
        stash.params_have_scaled_gradients = False
        if overflowed:
            stash.already_patched = True
            stash.skip_notice = (
                f"Gradient overflow: this step is skipped, and loss scaler {loss_id} drops to"
                f" {scaler.loss_scale()}"
            )


class AmpHandle:
    """What ``init`` returns. One that is not enabled leaves everything as it is."""

    def __init__(self, enabled: bool = True) -> None:
        self._enabled = enabled

    def is_active(self) -> bool:
        """Return whether casts are on."""
        return self._enabled and casting.is_on()

    def scale_loss(self, loss: Tensor, optimizer: Any) -> ContextManager[Tensor]:
        """Scale the loss for an optimizer that need not have been through ``initialize``."""
        if self._enabled:
            amp_optimizers.prepare(optimizer, keeps_masters=False)
            return scale_loss(loss, optimizer)
        return _unchanged(loss)

    def wrap_optimizer(self, optimizer: Any, num_loss: int = 1) -> Any:
        """Give the optimizer a ``scale_loss`` method, and return it."""
        optimizer.scale_loss = lambda loss: self.scale_loss(loss, optimizer)
        return optimizer

    def _deactivate(self) -> None:
        if self._enabled:
            casting.switch_off()

    def _clear_cache(self) -> None:
        """Do nothing, because no cast is cached."""

    _disable_casts = staticmethod(casting.disable_casts)


@contextlib.contextmanager
def _unchanged(loss: Tensor) -> Iterator[Tensor]:
    yield loss


def start_casting(devices: Iterable[Any], allow_banned: bool = False) -> AmpHandle:
    """Turn O1's casts on, with those that the script has registered."""
    casting.switch_on(devices, allow_banned)
    decorators.apply_registered()
    handle = _amp_state.handle = AmpHandle()
    return handle


def init(
    enabled: bool = True,
    loss_scale: Optional[Union[str, float]] = "dynamic",
    enable_caching: bool = True,
    verbose: bool = False,
    allow_banned: bool = False,
) -> AmpHandle:
    """Turn O1's casts on without a model."""
    if not hasattr(_amp_state, "opt_properties") or (
        enabled and not _amp_state.opt_properties.enabled
    ):
        properties = properties_for("O1", loss_scale=loss_scale) if enabled else Properties()
        _amp_state.opt_properties = properties
        _amp_state.loss_scalers = [LossScaler(properties.loss_scale)]
    if not enabled:
        return AmpHandle(enabled=False)
    return start_casting(["cuda" if torch.cuda.is_available() else "cpu"], allow_banned)
