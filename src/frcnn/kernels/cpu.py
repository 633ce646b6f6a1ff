"""The Numba kernels, on tensors. A device with no kernels of its own borrows these."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from frcnn.kernels import cpu_conv, cpu_nms, cpu_overlaps, cpu_roi, cpu_sparse
from frcnn.kernels.cpu_launch import as_array, empty, launch
from frcnn.kernels.simd import LANES


def nms(boxes: Tensor, scores: Tensor, threshold: float, limit: int) -> Tensor:
    kept = np.full((len(boxes), limit), -1, np.int64)
    launch(cpu_nms.nms, as_array(boxes.float()), as_array(scores.float()), threshold, kept)
    return torch.from_numpy(kept).to(boxes.device)


def pool(
    maps: list[Tensor], boxes: Tensor, levels: Tensor, rows: int, columns: int, samples: int
) -> Tensor:
    if (channels := maps[0].shape[3]) < LANES:
        wider = [F.pad(features, (0, LANES - channels)) for features in maps]
        return pool(wider, boxes, levels, rows, columns, samples)[..., :channels].contiguous()
    pooled = empty((*levels.shape, rows, columns, channels), maps[0])
    corners, level_of, out = as_array(boxes.float()), as_array(levels), as_array(pooled)
    out[(level_of < 0) | (level_of >= len(maps))] = 0
    for level, features in enumerate(maps):
        launch(cpu_roi.forward, as_array(features), corners, level_of == level, out, samples)
    return pooled.to(maps[0])


def unpool(
    maps: list[Tensor], boxes: Tensor, levels: Tensor, upstream: Tensor, samples: int
) -> list[Tensor]:
    gradients = [np.zeros(features.shape, np.float32) for features in maps]
    corners, pooled = as_array(boxes.float()), as_array(upstream)
    for level, (features, gradient) in enumerate(zip(maps, gradients, strict=True)):
        chosen = as_array(levels) == level
        launch(cpu_roi.backward, as_array(features), corners, chosen, pooled, gradient, samples)
    return [torch.from_numpy(gradient).to(maps[0]) for gradient in gradients]


def overlaps(
    kinds: Sequence[torch.dtype],
    candidates: Tensor,
    areas: Tensor,
    usable: Tensor,
    *objects: Tensor,
) -> list[Tensor]:
    results = [torch.zeros(usable.shape, dtype=kind) for kind in kinds]
    given = candidates.mT, areas, usable.float(), *objects
    launch(cpu_overlaps.overlaps, *map(as_array, (*given, *results)))
    return [result.to(usable.device) for result in results]


def sparse_product(left: Tensor, right: Tensor) -> Tensor:
    """`left @ right` in float32, in a time that grows with the values of `left` that are not 0."""
    shape = math.ceil(len(right) / cpu_sparse.BLOCK), len(left), cpu_sparse.BLOCK
    lists = np.empty(shape, np.float32), np.empty(shape, np.uint8), np.empty(shape[:2], np.int64)
    out = torch.empty(len(left), right.shape[1], dtype=torch.float32)
    launch(cpu_sparse.gather, as_array(left), *lists)
    launch(cpu_sparse.multiply, *lists, as_array(right), as_array(out))
    return out


def depthwise_backward(
    x: Tensor, weight: Tensor, upstream: Tensor, stride: int
) -> tuple[Tensor, Tensor]:
    """The gradients of `x` [B, C, H, W] and `weight` [C, 1, K, K]."""
    maps, above = as_array(x.permute(0, 2, 3, 1)), as_array(upstream.permute(0, 2, 3, 1))
    filters = as_array(weight[:, 0].permute(1, 2, 0).float())
    of_maps, of_filters = empty(maps.shape, x), np.empty((len(x), *filters.shape), np.float32)
    launch(cpu_conv.depthwise_backward, maps, filters, above, stride, as_array(of_maps), of_filters)
    return of_maps.permute(0, 3, 1, 2), torch.from_numpy(of_filters.sum(0)).permute(2, 0, 1)[
        :, None
    ]
