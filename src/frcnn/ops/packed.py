"""Fixed layers for the CPU, in float32 or bfloat16, with weights rearranged once for oneDNN."""

from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn

from frcnn.fallback import Accelerator
from frcnn.ops.dispatch import cpu_layers

ONEDNN = Accelerator("Packing weights for oneDNN", "torch's plain layers run")

# bfloat16 multiplies twice as fast, so only wider layers repay the transforms.
_WINOGRAD_MIN_CHANNELS = {torch.float32: 64, torch.bfloat16: 256}
_WINOGRAD_MIN_CELLS = 400
_LONGEST_SUM = 2048


def can_pack(dtype: torch.dtype) -> bool:
    if not (torch.backends.mkldnn.is_available() and torch.backends.mkldnn.enabled):
        return False
    return dtype == torch.float32 or (dtype == torch.bfloat16 and _has_bfloat16_kernels())


def _has_bfloat16_kernels() -> bool:
    """oneDNN has them from AVX-512 on. They are fast only with its BF16 extension."""
    return torch.backends.cpu.get_cpu_capability() == "AVX512"


class _Kernel:
    """A convolution. oneDNN's best weight layout depends on the input, so each is kept once."""

    def __init__(
        self, weight: Tensor, bias: Tensor | None, geometry: tuple[Any, ...], activation: str
    ) -> None:
        self.weight, self.bias, self.geometry = weight, bias, geometry
        self.dtype, self._activation = weight.dtype, activation
        self._by_key: dict[object, Tensor] = {}
        self._by_layout: dict[bytes, Tensor] = {}

    def __call__(self, x: Tensor, onto: Tensor | None = None) -> Tensor:
        """Given `onto`, add the result to it in place, and then apply a ReLU."""
        x = x if x.dtype == self.dtype else x.to(self.dtype)
        layer = x, self._weight_for(x), self.bias, *self.geometry
        if onto is not None:
            return torch.ops.mkldnn._convolution_pointwise_.binary(
                onto, *layer, "add", 1.0, "relu", [], ""
            )
        variant = "none" if self._activation == "gelu" else ""
        return torch.ops.mkldnn._convolution_pointwise.default(
            *layer, self._activation, [], variant
        )

    def _weight_for(self, x: Tensor) -> Tensor:
        # With a layout meant for another shape, oneDNN silently runs code that is 30 times slower.
        key = x.shape, torch.get_num_threads()
        if key not in self._by_key:
            packed = torch.ops.mkldnn._reorder_convolution_weight(
                self.weight.to_dense(), *self.geometry, x.shape
            )
            layout = torch.ops.mkldnn._get_mkldnn_serialized_md(packed).numpy().tobytes()
            # Any layout can be made from any other, so the plain one need not stay in memory.
            self.weight = self._by_key[key] = self._by_layout.setdefault(layout, packed)
        return self._by_key[key]


class _Products:
    """G matrix products, [N, G × in] to [N, G × out], as the 1×1 convolution that runs fastest."""

    def __init__(
        self, weights: Tensor, bias: Tensor | None = None, activation: str = "none"
    ) -> None:
        """`weights` are [G, out, in]."""
        geometry = (0, 0), (1, 1), (1, 1), len(weights)
        self._kernel = _Kernel(weights.flatten(0, 1)[..., None, None], bias, geometry, activation)

    def __call__(self, rows: Tensor) -> Tensor:
        out = self._kernel(rows[None, :, None].permute(0, 3, 1, 2))
        return out.permute(0, 2, 3, 1).reshape(len(rows), -1)


class PackedConv(nn.Module):
    """A convolution fused with its activation. Large 3×3 ones use Winograd's algorithm.

    In bfloat16 that rounds several times as much as the direct sum, so it needs `may_round`.
    """

    def __init__(
        self,
        layer: nn.Conv2d,
        weight: Tensor,
        bias: Tensor | None,
        activation: str,
        dtype: torch.dtype,
        *,
        may_round: bool = False,
    ) -> None:
        super().__init__()
        geometry = layer.padding, layer.stride, layer.dilation, layer.groups
        self._bias = weight.new_zeros(len(weight)) if bias is None else bias.detach()
        self._relu = activation == "relu"
        self.direct = _Kernel(weight.detach().to(dtype), self._bias.to(dtype), geometry, activation)
        self._suits_winograd = (
            (layer.kernel_size, *geometry) == ((3, 3), (1, 1), (1, 1), (1, 1), 1)
            and min(layer.in_channels, layer.out_channels) >= _WINOGRAD_MIN_CHANNELS[dtype]
            and activation in ("none", "relu")
            and (dtype == torch.float32 or may_round)
        )

    @cached_property
    def _winograd(self) -> Any:
        products = None if self.direct.dtype == torch.float32 else _Products
        return cpu_layers().Winograd(
            self.direct.weight.to_dense(), self._bias, self._relu, products
        )

    def forward(self, x: Tensor, onto: Tensor | None = None) -> Tensor:
        """A shortcut `onto` comes only to a 1×1 layer with a ReLU."""
        if not self._suits_winograd or x.numel() < _WINOGRAD_MIN_CELLS * x.shape[1]:
            return self.direct(x, onto)
        return self._winograd(x.to(self.direct.dtype).permute(0, 2, 3, 1)).permute(0, 3, 1, 2)


class PackedLinear(nn.Module):
    """A linear layer. A long one is summed in parts, whose weights stay in the cache."""

    def __init__(self, layer: nn.Linear, dtype: torch.dtype, *, gelu: bool = False) -> None:
        super().__init__()
        inputs = layer.in_features
        counts = (n for n in range(1, 33) if inputs % (16 * n) == 0 and inputs <= n * _LONGEST_SUM)
        self._parts = 1 if gelu else next(counts, 1)
        weights = layer.weight.detach().to(dtype).unflatten(1, (self._parts, -1)).transpose(0, 1)
        biases = weights.new_zeros(weights.shape[:2])
        if layer.bias is not None:
            biases[0] = layer.bias.detach()
        self._products = _Products(weights, biases.flatten(), "gelu" if gelu else "none")

    def forward(self, x: Tensor) -> Tensor:
        out = self._products(x.flatten(0, -2)).view(*x.shape[:-1], self._parts, -1)
        return out[..., 0, :] if self._parts == 1 else out.sum(-2)
