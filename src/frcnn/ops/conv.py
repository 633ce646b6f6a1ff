"""Convolution, by the fastest route that the device has."""

from functools import partial
from types import ModuleType
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from frcnn.ops.dispatch import cpu_kernels, fused, is_eager_cpu, running_type
from frcnn.ops.packed import ONEDNN, PackedConv, can_pack

_WORTH_PACKING = 200_000  # values in the input


class _Depthwise(torch.autograd.Function):
    """A centred depthwise convolution whose backward pass is our own."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None, stride: int) -> Tensor:
        ctx.save_for_backward(x, weight)
        ctx.stride = stride
        return F.conv2d(x, weight, bias, stride, weight.shape[2] // 2, groups=len(weight))

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        x, weight = ctx.saved_tensors
        of_x, of_weight = cpu_kernels().depthwise_backward(x, weight, upstream, ctx.stride)
        return of_x, of_weight, upstream.sum((0, 2, 3)) if ctx.needs_input_grad[2] else None, None


def _is_centred(layer: nn.Conv2d) -> bool:
    size, stride = layer.kernel_size[0], layer.stride[0]
    geometry = layer.kernel_size, layer.padding, layer.stride, layer.dilation
    return geometry == ((size, size), (size // 2, size // 2), (stride, stride), (1, 1))


def _is_pointwise(layer: nn.Conv2d) -> bool:
    return _is_centred(layer) and layer.kernel_size[0] == layer.stride[0] == layer.groups == 1


def convolve(
    x: Tensor,
    layer: nn.Conv2d,
    weight: Tensor,
    bias: Tensor | None,
    activation: str = "none",
    onto: Tensor | None = None,
) -> Tensor:
    """Convolve with the geometry of `layer` and the given weights, add `onto`, and activate."""
    unfused = partial(_unfused, x, layer, weight, bias, activation, onto)

    def with_triton(kernels: ModuleType) -> Tensor:
        return kernels.finish(_plain(x, layer, weight, None, "none"), bias, onto, activation)

    return unfused() if bias is None else fused(x, with_triton, unfused)


def _unfused(
    x: Tensor,
    layer: nn.Conv2d,
    weight: Tensor,
    bias: Tensor | None,
    activation: str,
    onto: Tensor | None,
) -> Tensor:
    if onto is not None:
        return _activate(_unfused(x, layer, weight, bias, "none", None) + onto, activation)
    learns = any(part is not None and part.requires_grad for part in (x, weight, bias))
    if not is_eager_cpu(x) or (learns and torch.is_grad_enabled()) or x.numel() < _WORTH_PACKING:
        return _plain(x, layer, weight, bias, activation)
    # Frozen layers and the proposal layer need no gradient, so they can run as in detection.
    dtype = running_type(weight)
    plain = partial(_plain, x, layer, weight, bias, activation)
    if not can_pack(dtype):
        return plain()
    return ONEDNN.attempt(lambda: PackedConv(layer, weight, bias, activation, dtype)(x), plain)


def _plain(
    x: Tensor, layer: nn.Conv2d, weight: Tensor, bias: Tensor | None, activation: str
) -> Tensor:
    depthwise = layer.groups == layer.in_channels == layer.out_channels
    learns_on_cpu = is_eager_cpu(x) and weight.requires_grad and torch.is_grad_enabled()
    if depthwise and x.requires_grad and is_eager_cpu(x) and _is_centred(layer):
        out = _Depthwise.apply(x, weight, bias, layer.stride[0])
    elif learns_on_cpu and _is_pointwise(layer):
        # A matrix product's gradients take little over half the time of oneDNN's convolution's.
        rows = F.linear(x.permute(0, 2, 3, 1).flatten(0, 2), weight.flatten(1), bias)
        return _activate(rows, activation).view(len(x), *x.shape[2:], -1).permute(0, 3, 1, 2)
    else:
        out = F.conv2d(x, weight, bias, layer.stride, layer.padding, layer.dilation, layer.groups)
    return _activate(out, activation)


def _activate(out: Tensor, activation: str) -> Tensor:
    if activation == "relu":
        return F.relu(out, inplace=True)
    return F.hardswish(out) if activation == "hardswish" else out
