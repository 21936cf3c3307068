from typing import Any

from torch import nn


class FusedLayerNorm(nn.LayerNorm):
    """torch's own layer has been fused since apex's was written, and stores the same tensors."""

    def __init__(
        self,
        normalized_shape: Any,
        eps: float = 1e-5,
        elementwise_affine: bool = True,
        memory_efficient: bool = False,
    ) -> None:
        super().__init__(normalized_shape, eps, elementwise_affine)
        self.memory_efficient = memory_efficient
