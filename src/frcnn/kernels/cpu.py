"""The Numba kernels, on tensors. A device with no kernels of its own borrows these."""

import math
import threading
from collections.abc import Callable, Sequence
from typing import Any

import numba
import numpy as np
import torch
from torch import Tensor

from frcnn.jit import Kernel
from frcnn.kernels import cpu_conv, cpu_excite, cpu_nms, cpu_overlaps, cpu_roi, cpu_sparse

_WINOGRAD_TILES = 192
_POOL = threading.Lock()  # some of Numba's thread pools take one caller at a time


def _launch(kernel: Kernel, *arguments: Any) -> None:
    """Run `kernel` on as many threads as torch has on this one."""
    count = torch.get_num_threads()
    if count == 1:
        kernel.serial(*arguments)
        return
    with _POOL:
        numba.set_num_threads(min(count, numba.config.NUMBA_NUM_THREADS))
        if torch.get_num_threads() != count:  # starting Numba's pool resets OpenMP's count
            torch.set_num_threads(count)
        kernel.parallel(*arguments)


def _array(tensor: Tensor) -> np.ndarray:
    """The tensor's own memory, wherever its place, layout and type allow."""
    tensor = tensor.detach().cpu().contiguous()
    if tensor.dtype == torch.bfloat16:
        return tensor.view(torch.uint16).numpy()
    return (tensor.float() if tensor.is_floating_point() else tensor).numpy()


def _empty(shape: Sequence[int], like: Tensor) -> Tensor:
    """A tensor for a kernel to fill through `_array`."""
    dtype = like.dtype if like.dtype == torch.bfloat16 else torch.float32
    return torch.empty(shape, dtype=dtype, device="cpu")


def nms(boxes: Tensor, scores: Tensor, threshold: float, limit: int) -> Tensor:
    kept = np.full((len(boxes), limit), -1, np.int64)
    _launch(cpu_nms.nms, _array(boxes.float()), _array(scores.float()), threshold, kept)
    return torch.from_numpy(kept).to(boxes.device)


def pool(
    maps: list[Tensor], boxes: Tensor, levels: Tensor, rows: int, columns: int, samples: int
) -> Tensor:
    pooled = _empty((*levels.shape, rows, columns, maps[0].shape[3]), maps[0])
    corners, level_of, out = _array(boxes.float()), _array(levels), _array(pooled)
    out[(level_of < 0) | (level_of >= len(maps))] = 0
    for level, features in enumerate(maps):
        _launch(cpu_roi.forward, _array(features), corners, level_of == level, out, samples)
    return pooled.to(maps[0])


def unpool(
    maps: list[Tensor], boxes: Tensor, levels: Tensor, upstream: Tensor, samples: int
) -> list[Tensor]:
    gradients = [np.zeros(features.shape, np.float32) for features in maps]
    corners, pooled = _array(boxes.float()), _array(upstream)
    for level, (features, gradient) in enumerate(zip(maps, gradients, strict=True)):
        chosen = _array(levels) == level
        _launch(cpu_roi.backward, _array(features), corners, chosen, pooled, gradient, samples)
    return [torch.from_numpy(gradient).to(maps[0]) for gradient in gradients]


def overlaps(candidates: Tensor, areas: Tensor, usable: Tensor, *objects: Tensor) -> list[Tensor]:
    kinds = torch.float32, torch.int64, torch.float32, torch.bool
    results = [torch.zeros(usable.shape, dtype=kind) for kind in kinds]
    given = candidates.mT, areas, usable.float(), *objects
    _launch(cpu_overlaps.overlaps, *map(_array, (*given, *results)))
    return [result.to(usable.device) for result in results]


def sparse_product(left: Tensor, right: Tensor) -> Tensor:
    """`left @ right` in float32, in a time that grows with the values of `left` that are not 0."""
    shape = math.ceil(len(right) / cpu_sparse.BLOCK), len(left), cpu_sparse.BLOCK
    lists = np.empty(shape, np.float32), np.empty(shape, np.uint8), np.empty(shape[:2], np.int64)
    out = torch.empty(len(left), right.shape[1], dtype=torch.float32)
    _launch(cpu_sparse.gather, _array(left), *lists)
    _launch(cpu_sparse.multiply, *lists, _array(right), _array(out))
    return out


def winograd_filters(weight: Tensor) -> Tensor:
    """A weight [out, in, 3, 3] as 36 matrices [out, in]."""
    g = torch.from_numpy(cpu_conv.WINOGRAD_FILTER)
    with torch.autocast("cpu", enabled=False):
        filters = torch.kron(g, g).float() @ weight.float().reshape(-1, 9).T
    return filters.view(36, *weight.shape[:2]).to(weight.dtype)


def winograd(
    maps: Tensor, multiply: Callable[[Tensor], Tensor], bias: Tensor, relu: bool
) -> Tensor:
    """A padded 3×3 convolution of `maps` [B, H, W, C], in pieces that stay in the cache.

    `multiply` takes tiles [T, 36 × in] through the 36 `winograd_filters` to [T, 36 × out].
    """
    batch, height, width, channels = maps.shape
    out = _empty((batch, height, width, len(bias)), maps)
    total = batch * math.ceil(height / 4) * math.ceil(width / 4)
    scratch = _empty((_WINOGRAD_TILES, 6, 6, channels), maps)
    source, tiles, finish = _array(maps), _array(scratch), _array(bias.float())
    floor, target = 0.0 if relu else -np.inf, _array(out)
    for first in range(0, total, _WINOGRAD_TILES):
        count = min(_WINOGRAD_TILES, total - first)
        length = math.ceil(count / 16) * 16  # each new length costs `multiply` a set-up
        _launch(cpu_conv.to_tiles, source, first, tiles[:count])
        tiles[count:length] = 0
        products = _array(multiply(scratch[:length].flatten(1))).reshape(length, 6, 6, -1)
        _launch(cpu_conv.from_tiles, products[:count], first, finish, floor, target)
    return out


def depthwise_backward(
    x: Tensor, weight: Tensor, upstream: Tensor, stride: int
) -> tuple[Tensor, Tensor]:
    """The gradients of `x` [B, C, H, W] and `weight` [C, 1, K, K]."""
    maps, above = _array(x.permute(0, 2, 3, 1)), _array(upstream.permute(0, 2, 3, 1))
    filters = _array(weight[:, 0].permute(1, 2, 0).float())
    of_maps, of_filters = _empty(maps.shape, x), np.empty((len(x), *filters.shape), np.float32)
    _launch(cpu_conv.depthwise_backward, maps, filters, above, stride, _array(of_maps), of_filters)
    return of_maps.permute(0, 3, 1, 2), torch.from_numpy(of_filters.sum(0)).permute(2, 0, 1)[
        :, None
    ]


def exciter(
    reduce: Tensor, reduce_bias: Tensor, expand: Tensor, expand_bias: Tensor
) -> Callable[[Tensor], Tensor]:
    """Squeeze-and-excitation of maps [B, H, W, C], from its two layers' weights [out, in]."""
    parts = reduce.T, reduce_bias.float(), expand.T, expand_bias.float()
    weights = [_array(part) for part in parts]

    def excite(maps: Tensor) -> Tensor:
        out, shape = _empty(maps.shape, maps), (len(maps), -1, maps.shape[3])
        for cells, scaled in zip(*(_array(t).reshape(shape) for t in (maps, out)), strict=True):
            cpu_excite.excite(cells, *weights, scaled)
        return out

    return excite
