"""Layers that store the same tensors as apex's, and compute with torch's own operations."""

from typing import Any

import torch
from torch import Tensor, nn


class FusedLayerNorm(nn.LayerNorm):
    """torch's layer, which has been fused since apex's was written."""

    def __init__(
        self,
        normalized_shape: Any,
        eps: float = 1e-5,
        elementwise_affine: bool = True,
        memory_efficient: bool = False,
    ) -> None:
        super().__init__(normalized_shape, eps, elementwise_affine)
        self.memory_efficient = memory_efficient


class FusedRMSNorm(FusedLayerNorm):
    """Divides by the root mean square (Zhang and Sennrich, 2019), and has no bias."""

    def __init__(
        self,
        normalized_shape: Any,
        eps: float = 1e-5,
        elementwise_affine: bool = True,
        memory_efficient: bool = False,
    ) -> None:
        super().__init__(normalized_shape, eps, elementwise_affine, memory_efficient)
        self.register_parameter("bias", None)
        self._dimensions = list(range(-len(self.normalized_shape), 0))

    def forward(self, input: Tensor) -> Tensor:
        wide = input.to(torch.promote_types(input.dtype, torch.float32))
        output = wide * (wide.square().mean(self._dimensions, keepdim=True) + self.eps).rsqrt()
        if self.weight is not None:
            output = output * self.weight
        return output.to(input.dtype)
