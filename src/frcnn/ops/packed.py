"""Fixed float32 layers for inference on the CPU, with weights rearranged once for oneDNN."""

from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn

from frcnn.fallback import Accelerator
from frcnn.ops.dispatch import cpu_kernels

ONEDNN = Accelerator("Packing weights for oneDNN", "torch's plain layers run")

_WINOGRAD_MIN_CHANNELS = 64
_WINOGRAD_MIN_CELLS = 400
_LONGEST_SUM = 2048


def can_pack(dtype: torch.dtype) -> bool:
    return torch.backends.mkldnn.is_available() and dtype == torch.float32


class _Kernel:
    """A convolution. oneDNN's best weight layout depends on the input, so each is kept once."""

    def __init__(
        self, weight: Tensor, bias: Tensor | None, geometry: tuple[Any, ...], activation: str
    ) -> None:
        self.weight, self.bias, self.geometry, self.activation = weight, bias, geometry, activation
        self._by_key: dict[object, Tensor] = {}
        self._by_layout: dict[bytes, Tensor] = {}

    def __call__(self, x: Tensor) -> Tensor:
        # With a layout meant for another shape, oneDNN silently runs code that is 30 times slower.
        key = x.shape, torch.get_num_threads()
        if key not in self._by_key:
            packed = torch.ops.mkldnn._reorder_convolution_weight(
                self.weight.to_dense(), *self.geometry, x.shape
            )
            layout = torch.ops.mkldnn._get_mkldnn_serialized_md(packed).numpy().tobytes()
            # Any layout can be made from any other, so the plain one need not stay in memory.
            self.weight = self._by_key[key] = self._by_layout.setdefault(layout, packed)
        return torch.ops.mkldnn._convolution_pointwise(
            x, self._by_key[key], self.bias, *self.geometry, self.activation, [], ""
        )


class _Products:
    """G matrix products, [N, G × in] to [N, G × out], as the 1×1 convolution that runs fastest."""

    def __init__(self, weights: Tensor) -> None:
        """`weights` are [G, out, in]."""
        geometry = (0, 0), (1, 1), (1, 1), len(weights)
        self._kernel = _Kernel(weights.flatten(0, 1)[..., None, None], None, geometry, "none")

    def __call__(self, rows: Tensor) -> Tensor:
        out = self._kernel(rows[None, :, None].permute(0, 3, 1, 2))
        return out.permute(0, 2, 3, 1).reshape(len(rows), -1)


class PackedConv(nn.Module):
    """A convolution fused with its activation. Large 3×3 ones use Winograd's algorithm."""

    def __init__(self, layer: nn.Conv2d, activation: str) -> None:
        super().__init__()
        geometry = layer.padding, layer.stride, layer.dilation, layer.groups
        self._bias = torch.zeros(layer.out_channels) if layer.bias is None else layer.bias.detach()
        self._direct = _Kernel(layer.weight.detach(), self._bias, geometry, activation)
        self._suits_winograd = (
            (layer.kernel_size, *geometry) == ((3, 3), (1, 1), (1, 1), (1, 1), 1)
            and min(layer.in_channels, layer.out_channels) >= _WINOGRAD_MIN_CHANNELS
            and activation in ("none", "relu")
        )

    @cached_property
    def _winograd(self) -> _Products:
        return _Products(cpu_kernels().winograd_filters(self._direct.weight.to_dense()))

    def forward(self, x: Tensor) -> Tensor:
        if not self._suits_winograd or x.numel() < _WINOGRAD_MIN_CELLS * x.shape[1]:
            return self._direct(x)
        relu = self._direct.activation == "relu"
        out = cpu_kernels().winograd(x.permute(0, 2, 3, 1), self._winograd, self._bias, relu)
        return out.permute(0, 3, 1, 2)


class PackedLinear(nn.Module):
    """A linear layer. A long one is summed in parts, whose weights stay in the cache."""

    def __init__(self, layer: nn.Linear) -> None:
        super().__init__()
        inputs, self._bias = layer.in_features, 0 if layer.bias is None else layer.bias.detach()
        counts = (n for n in range(1, 33) if inputs % (16 * n) == 0 and inputs <= n * _LONGEST_SUM)
        self._parts = next(counts, 1)
        self._products = _Products(
            layer.weight.detach().unflatten(1, (self._parts, -1)).transpose(0, 1)
        )

    def forward(self, x: Tensor) -> Tensor:
        out = self._products(x.flatten(0, -2)).view(*x.shape[:-1], self._parts, -1)
        return out.sum(-2).add_(self._bias)
