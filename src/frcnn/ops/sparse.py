"""A linear layer that, on the CPU, spends no time on the zeros that ReLUs leave.

Nine in ten of the values that VGG-16 pools are zero, as is most of the gradient that reaches fc6.
"""

from typing import Any

import torch
from torch import Tensor, nn

from frcnn.ops.dispatch import cpu_kernels, is_eager_cpu

_MOST_DENSITY = 0.35  # the kernel multiplies at about half a dense product's rate
_ROWS_TO_SAMPLE = 8


def _multiply(left: Tensor, right: Tensor) -> Tensor:
    """Each zero in `left` skips a row of `right`, which pays only if that is one run of memory."""
    few = left[:: len(left) // _ROWS_TO_SAMPLE + 1]
    if right.is_contiguous() and int(few.count_nonzero()) < _MOST_DENSITY * few.numel():
        return cpu_kernels().sparse_product(left, right)
    return left @ right


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, rows: Tensor, weight: Tensor) -> Tensor:
        ctx.save_for_backward(rows, weight)
        return _multiply(rows, weight.T)

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, Tensor | None]:
        (rows, weight), (for_rows, for_weight) = ctx.saved_tensors, ctx.needs_input_grad
        of_rows = _multiply(upstream, weight) if for_rows else None
        if not for_weight:
            return of_rows, None
        is_plain = weight.is_contiguous()
        return of_rows, _multiply(upstream.T, rows) if is_plain else _multiply(rows.T, upstream).T


class SparseLinear(nn.Linear):
    """It skips the zeros in its gradient or, if `by_input`, those in its input."""

    def __init__(self, inputs: int, outputs: int, bias: bool = True, *, by_input: bool) -> None:
        super().__init__(inputs, outputs, bias)
        self.by_input = by_input
        if by_input:
            self.weight.data = self.weight.data.view(inputs, outputs).T

    def forward(self, input: Tensor) -> Tensor:
        is_exact = input.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
        if not (is_eager_cpu(input) and is_exact):
            return super().forward(input)
        out = _Product.apply(input.flatten(0, -2), self.weight).unflatten(0, input.shape[:-1])
        return out if self.bias is None else out + self.bias
