"""The Numba kernels, on tensors. A device with no kernels of its own borrows these."""

import math
import threading
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
import torch
from torch import Tensor

from frcnn.jit import Kernel
from frcnn.kernels import cpu_conv, cpu_nms, cpu_roi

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
    tensor = tensor.float() if tensor.is_floating_point() else tensor
    return tensor.detach().cpu().contiguous().numpy()


def nms(boxes: Tensor, scores: Tensor, threshold: float, limit: int) -> Tensor:
    kept = np.full((len(boxes), limit), -1, np.int64)
    _launch(cpu_nms.nms, _array(boxes), _array(scores), threshold, kept)
    return torch.from_numpy(kept).to(boxes.device)


def pool(
    maps: list[Tensor], boxes: Tensor, levels: Tensor, rows: int, columns: int, samples: int
) -> Tensor:
    pooled = np.zeros((*levels.shape, rows, columns, maps[0].shape[3]), np.float32)
    for level, features in enumerate(maps):
        _launch(
            cpu_roi.forward,
            _array(features),
            _array(boxes),
            _array(levels) == level,
            pooled,
            samples,
        )
    return torch.from_numpy(pooled).to(maps[0])


def unpool(
    maps: list[Tensor], boxes: Tensor, levels: Tensor, upstream: Tensor, samples: int
) -> list[Tensor]:
    gradients = [torch.zeros(features.shape) for features in maps]
    corners, pooled = _array(boxes), _array(upstream)
    for level, (features, gradient) in enumerate(zip(maps, gradients, strict=True)):
        chosen = _array(levels) == level
        _launch(
            cpu_roi.backward, _array(features), corners, chosen, pooled, gradient.numpy(), samples
        )
    return [gradient.to(maps[0]) for gradient in gradients]


def winograd_filters(weight: Tensor) -> Tensor:
    """A weight [out, in, 3, 3] as 36 matrices [out, in]."""
    g = torch.from_numpy(cpu_conv.WINOGRAD_FILTER)
    return (torch.kron(g, g).float() @ weight.reshape(-1, 9).T).view(36, *weight.shape[:2])


def winograd(
    maps: Tensor, multiply: Callable[[Tensor], Tensor], bias: Tensor, relu: bool
) -> Tensor:
    """A padded 3×3 convolution of `maps` [B, H, W, C], in pieces that stay in the cache.

    `multiply` takes tiles [T, 36 × in] through the 36 `winograd_filters` to [T, 36 × out].
    """
    batch, height, width, channels = maps.shape
    source, out = _array(maps), torch.empty(batch, height, width, len(bias))
    total = batch * math.ceil(height / 4) * math.ceil(width / 4)
    scratch = torch.zeros(_WINOGRAD_TILES, 6, 6, channels)
    for first in range(0, total, len(scratch)):
        count = min(len(scratch), total - first)
        _launch(cpu_conv.to_tiles, source, first, scratch[:count].numpy())
        tiles = scratch[: math.ceil(count / 16) * 16]  # each new length costs `multiply` a set-up
        products = _array(multiply(tiles.flatten(1)).reshape(len(tiles), 6, 6, -1))[:count]
        _launch(
            cpu_conv.from_tiles,
            products,
            first,
            _array(bias),
            0.0 if relu else -np.inf,
            out.numpy(),
        )
    return out


def depthwise_backward(
    x: Tensor, weight: Tensor, upstream: Tensor, stride: int
) -> tuple[Tensor, Tensor]:
    """The gradients of `x` [B, C, H, W] and `weight` [C, 1, K, K]."""
    maps, above = _array(x.permute(0, 2, 3, 1)), _array(upstream.permute(0, 2, 3, 1))
    filters = _array(weight[:, 0].permute(1, 2, 0))
    of_maps, of_filters = torch.empty(maps.shape), torch.empty(len(x), *filters.shape)
    _launch(
        cpu_conv.depthwise_backward,
        maps,
        filters,
        above,
        stride,
        of_maps.numpy(),
        of_filters.numpy(),
    )
    return of_maps.permute(0, 3, 1, 2), of_filters.sum(0).permute(2, 0, 1)[:, None]
