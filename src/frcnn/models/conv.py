"""The one convolution layer: weights, an optional frozen batch norm, and an activation."""

import copy
from types import ModuleType
from typing import Any

import torch
from torch import Tensor, nn

from frcnn.ops.conv import convolve
from frcnn.ops.dispatch import fused, running_type


class FrozenNorm(nn.Module):
    """A batch norm's numbers. Its statistics never change; its scale and shift may train."""

    running_mean: Tensor
    running_var: Tensor

    def __init__(self, source: nn.BatchNorm2d) -> None:
        super().__init__()
        self.weight, self.bias, self.eps = source.weight, source.bias, source.eps
        self.register_buffer("running_mean", source.running_mean)
        self.register_buffer("running_var", source.running_var)


class Conv(nn.Conv2d):
    """The norm is folded into the weights, in training too, so it never touches a feature map."""

    def __init__(self, *geometry: Any, activation: str = "none", **options: Any) -> None:
        super().__init__(*geometry, **options)
        self.norm: FrozenNorm | None = None
        self.activation = activation

    @staticmethod
    def centred(
        inputs: int, outputs: int, size: int, *, norm: bool = False, activation: str = "none"
    ) -> "Conv":
        conv = Conv(inputs, outputs, size, padding=size // 2, bias=not norm, activation=activation)
        if norm:
            conv.norm = FrozenNorm(nn.BatchNorm2d(outputs))
        return conv

    @staticmethod
    def adopt(source: nn.Conv2d) -> "Conv":
        """A layer that shares the geometry and weights of `source`."""
        conv: Any = copy.copy(source)
        conv.__class__, conv.norm, conv.activation = Conv, None, "none"
        return conv

    def folded(self) -> tuple[Tensor, Tensor | None]:
        """The weight and bias that do the work of both the convolution and the norm."""
        norm = self.norm
        if norm is None:
            return self.weight, self.bias
        scale = norm.weight * torch.rsqrt(norm.running_var + norm.eps)
        centre = norm.running_mean if self.bias is None else norm.running_mean - self.bias
        return self.weight * scale[:, None, None, None], norm.bias - centre * scale

    def forward(self, input: Tensor, onto: Tensor | None = None) -> Tensor:
        """A shortcut `onto` joins before the activation, and may be overwritten."""
        if self.norm is None or self.bias is not None:
            weights = self.folded()
        else:
            weights = fused(input, self._fold_with, self.folded)
        return convolve(input, self, *weights, self.activation, onto)

    def _fold_with(self, kernels: ModuleType) -> tuple[Tensor, Tensor | None]:
        return kernels.fold(self.weight, self.norm, running_type(self.weight))
