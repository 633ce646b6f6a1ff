"""Pooling regions of a feature pyramid into fixed grids.

B images, N boxes, C channels. Results are [B, N, rows, columns, C].
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from frcnn.config import HeadConfig
from frcnn.ops.boxes import area
from frcnn.ops.dispatch import operator, with_kernels


@operator
def pool(
    maps: list[Tensor], boxes: Tensor, levels: Tensor, rows: int, columns: int, samples: int
) -> Tensor:
    """Pool `boxes` [B, N, 4], given in the cells of `maps[levels]`, each map [B, H, W, C].

    A bin averages `samples`² bilinear samples or, with 0, takes the maximum of whole cells.
    A level of -1 gives zeros.
    """
    return with_kernels(
        boxes.device, lambda kernels: kernels.pool(maps, boxes, levels, rows, columns, samples)
    )


@operator
def unpool(
    maps: list[Tensor], boxes: Tensor, levels: Tensor, upstream: Tensor, samples: int
) -> list[Tensor]:
    return with_kernels(
        boxes.device, lambda kernels: kernels.unpool(maps, boxes, levels, upstream, samples)
    )


@torch.library.register_fake("frcnn::pool")
def _(
    maps: list[Tensor], boxes: Tensor, levels: Tensor, rows: int, columns: int, samples: int
) -> Tensor:
    return maps[0].new_empty((*levels.shape, rows, columns, maps[0].shape[3]))


@torch.library.register_fake("frcnn::unpool")
def _(
    maps: list[Tensor], boxes: Tensor, levels: Tensor, upstream: Tensor, samples: int
) -> list[Tensor]:
    return [features.new_empty(features.shape) for features in maps]


def _remember(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    maps, boxes, levels, _, _, ctx.samples = inputs
    ctx.save_for_backward(boxes, levels, *maps)


def _backward(ctx: Any, upstream: Tensor) -> tuple[Any, ...]:
    boxes, levels, *maps = ctx.saved_tensors
    return unpool(maps, boxes, levels, upstream, ctx.samples), None, None, None, None, None


torch.library.register_autograd("frcnn::pool", _backward, setup_context=_remember)


def pool_regions(
    maps: Sequence[Tensor], strides: Sequence[int], boxes: Tensor, valid: Tensor, config: HeadConfig
) -> Tensor:
    """Pool `boxes`, in pixels, from the one among `maps` [B, C, H, W] that suits their size."""
    finest, coarsest = math.log2(strides[0]), math.log2(strides[-1])
    ideal = 4 + torch.log2(area(boxes).clamp(min=1e-6).sqrt() / config.canonical_size)
    octave = (ideal + 1e-6).floor().clamp(finest, coarsest)
    cells = boxes / (2**octave)[..., None]
    if config.pooling == "align":
        cells = cells - 0.5
    elif config.pooling == "align_legacy":
        cells = torch.cat([cells[..., :2], torch.maximum(cells[..., 2:], cells[..., :2] + 1)], -1)
    return pool(
        [features.permute(0, 2, 3, 1) for features in maps[: int(coarsest - finest) + 1]],
        cells,
        (octave - finest).where(valid, -1).long(),
        *config.grid,
        0 if config.pooling == "max" else config.samples,
    )


def distinct_regions(boxes: Tensor, valid: Tensor, stride: int) -> tuple[Tensor, Tensor]:
    """Max pooling rounds `boxes` [N, 4] to whole cells, which makes many of them the same.

    Returns the indices of one of each kind, and each box's place among those.
    """
    cells = (boxes / stride).double()
    kinds = torch.column_stack([(cells + cells.sign() / 2).trunc(), valid])
    _, first, places = np.unique(kinds.numpy(), True, True, axis=0)
    # Each new length costs the head's layers a set-up, so lengths go in steps.
    first = np.resize(first, min(math.ceil(len(first) / 64) * 64, len(boxes)))
    return torch.from_numpy(first), torch.from_numpy(places.ravel())
