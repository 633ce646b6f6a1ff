"""A linear layer that, on the CPU, spends no time on the zeros in its input."""

from typing import Any

import torch
from torch import Tensor, nn

from frcnn.ops.dispatch import cpu_kernels, is_eager_cpu

_MOST_DENSITY = 0.25  # the kernel multiplies at about a third of a dense product's rate
_ROWS_TO_SAMPLE = 8


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, rows: Tensor, weight: Tensor) -> Tensor:
        ctx.save_for_backward(rows, weight)
        return cpu_kernels().sparse_product(rows, weight.T)

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, Tensor | None]:
        (rows, weight), (for_rows, for_weight) = ctx.saved_tensors, ctx.needs_input_grad
        return (
            upstream @ weight if for_rows else None,
            cpu_kernels().sparse_product(rows.T, upstream).T if for_weight else None,
        )


class SparseLinear(nn.Linear):
    def __init__(self, inputs: int, outputs: int, bias: bool = True) -> None:
        super().__init__(inputs, outputs, bias)
        # Each input's weights lie together, so that a zero skips one run of memory.
        self.weight.data = self.weight.data.view(inputs, outputs).T

    def forward(self, input: Tensor) -> Tensor:
        rows = input.flatten(0, -2)
        if not _is_worth_skipping(rows):
            return super().forward(input)
        out = _Product.apply(rows, self.weight).unflatten(0, input.shape[:-1])
        return out if self.bias is None else out + self.bias


def _is_worth_skipping(rows: Tensor) -> bool:
    if not is_eager_cpu(rows) or rows.dtype != torch.float32 or torch.is_autocast_enabled("cpu"):
        return False
    few = rows[:: len(rows) // _ROWS_TO_SAMPLE + 1]
    return int(few.count_nonzero()) < _MOST_DENSITY * few.numel()
