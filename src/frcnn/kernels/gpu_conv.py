"""The kernels of `gpu_layers` on tensors, with their gradients."""

from typing import Any

import torch
import triton
from torch import Tensor

from frcnn.kernels import gpu_layers

_ACTIVATIONS = "none", "relu", "hardswish"
_SIDE, _BLOCK = 64, 1024


def finish(out: Tensor, bias: Tensor, onto: Tensor | None, activation: str) -> Tensor:
    """Add `bias` and `onto` to a convolution's `out` [B, C, H, W], and activate it, in place."""
    out, onto = _by_cell(out), None if onto is None else _by_cell(onto)
    if activation == "hardswish" and torch.is_grad_enabled():  # its gradient needs its input
        return torch.nn.functional.hardswish(_Finish.apply(out, bias, onto, "none"))
    return _Finish.apply(out, bias, onto, activation)


def fold(weight: Tensor, norm: Any, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
    """`weight` with a frozen `norm` folded in, in `dtype`, and the bias that goes with it."""
    numbers = norm.weight, norm.bias, norm.running_mean, norm.running_var, norm.eps
    return _Fold.apply(_by_cell(weight), *numbers, dtype)


def _by_cell(tensor: Tensor) -> Tensor:
    return tensor.contiguous(memory_format=torch.channels_last)


def _launch(kernel: Any, grid: tuple[int, ...], *arguments: Any) -> None:
    with torch.cuda.device_of(arguments[0]):
        kernel[grid](*arguments, enable_fp_fusion=True)


def _tiles(like: Tensor) -> tuple[tuple[int], int, int]:
    """The grid that covers a map, and its cells and channels."""
    cells, channels = like.numel() // like.shape[1], like.shape[1]
    return (triton.cdiv(cells, _SIDE) * triton.cdiv(channels, _SIDE),), cells, channels


class _Finish(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, out: Tensor, bias: Tensor, onto: Tensor | None, activation: str
    ) -> Tensor:
        grid, *shape = _tiles(out)
        kind = _ACTIVATIONS.index(activation)
        _launch(gpu_layers.finish, grid, out, bias, onto, *shape, kind, _SIDE)
        ctx.mark_dirty(out)
        ctx.save_for_backward(out if activation == "relu" else None)
        return out

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        (rectified,), upstream = ctx.saved_tensors, _by_cell(upstream)
        grid, cells, channels = _tiles(upstream)
        gradient = upstream if rectified is None else torch.empty_like(upstream)
        of_bias = upstream.new_zeros(channels, dtype=torch.float32)
        given = upstream, rectified, gradient, of_bias, cells, channels
        _launch(gpu_layers.unfinish, grid, *given, _SIDE)
        return gradient, of_bias, gradient if ctx.needs_input_grad[2] else None, None


class _Fold(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, *given: Any) -> tuple[Tensor, Tensor]:
        weight, gain, shift, mean, variance, ctx.eps, dtype = given
        ctx.save_for_backward(weight, gain, mean, variance)
        folded, bias = torch.empty_like(weight, dtype=dtype), torch.empty_like(shift)
        length = weight.shape[1:].numel()
        grid = len(weight), triton.cdiv(length, _BLOCK)
        _launch(gpu_layers.fold, grid, *given[:-1], folded, bias, length, _BLOCK)
        return folded, bias

    @staticmethod
    def backward(ctx: Any, of_folded: Tensor, of_bias: Tensor) -> tuple[Tensor | None, ...]:
        weight, gain, *statistics = ctx.saved_tensors
        results = torch.empty_like(weight), torch.empty_like(gain)
        given = weight, gain, *statistics, ctx.eps, _by_cell(of_folded), of_bias.contiguous()
        length = weight.shape[1:].numel()
        _launch(gpu_layers.unfold, (len(weight),), *given, *results, length, _BLOCK)
        return *results, of_bias, None, None, None, None
