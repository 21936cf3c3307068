"""apex's layer norm. ``FusedRMSNorm`` is left out, so libraries use their own."""

from .fused_layer_norm import FusedLayerNorm

__all__ = ["FusedLayerNorm"]
