"""1×1 and depthwise convolutions in Numba. A small one is done before oneDNN would have begun.

A layer has at least LANES outputs. Its `panels` [runs, inputs or taps, LANES] hold the weights of
each run of them.
"""

from typing import Any

import numpy as np
from numba import prange

from frcnn.jit import jit, kernel
from frcnn.kernels.bfloat16 import copy, load
from frcnn.kernels.simd import ROW, read, registers, run_start, runs, write

ACTIVATIONS = "none", "relu", "hardswish", "hardsigmoid"
_BLOCK = 168  # cells, whose inputs stay in the cache while each panel passes


@jit(inline="always")
def _activate(value: Any, activation: int) -> Any:
    if activation < 2:
        return max(value, 0) if activation else value
    gate = min(max(value * (1 / 6) + 0.5, 0), 1)
    return value * gate if activation == 2 else gate


@kernel()
def pointwise(
    cells: np.ndarray,
    panels: np.ndarray,
    bias: np.ndarray,
    activation: int,
    onto: np.ndarray,
    out: np.ndarray,
) -> None:
    """From `cells` [N, in] to `out` [N, out]. Unless it is empty, `onto` is added."""
    count, outputs = out.shape
    blocks = -(-count // _BLOCK)
    length = -(-count // (blocks * ROW)) * ROW
    for task in prange(blocks * len(panels)):
        block, run = divmod(np.int64(task), len(panels))
        c = run_start(run, outputs)
        for first in range(block * length, min((block + 1) * length, count), ROW):
            sums = registers(read(bias, (c,)))
            for k in range(cells.shape[1]):
                weights = read(panels, (run, k, 0))
                for n in range(ROW):
                    sums[n] += cells[min(first + n, count - 1), k] * weights
            for n in range(ROW):
                if first + n < count:
                    total = sums[n] + read(onto, (first + n, c)) if len(onto) else sums[n]
                    write(out, (first + n, c), _activate(total, activation))


@kernel()
def depthwise(
    maps: np.ndarray,
    panels: np.ndarray,
    bias: np.ndarray,
    activation: int,
    stride: int,
    out: np.ndarray,
) -> None:
    """A centred convolution of `maps` [B, H, W, C]."""
    _, height, width, channels = maps.shape
    _, rows, columns, _ = out.shape
    size = int(np.sqrt(panels.shape[1]))
    for task in prange(len(out) * rows):
        b, row = divmod(np.int64(task), rows)
        top = row * stride - size // 2
        for first in range(0, columns, ROW):
            left = first * stride - size // 2
            for run in range(len(panels)):
                c = run_start(run, channels)
                sums = registers(read(bias, (c,)))
                for i in range(max(-top, 0), min(size, height - top)):
                    for j in range(size):
                        weights = read(panels, (run, i * size + j, 0))
                        for n in range(ROW):
                            x = left + n * stride + j
                            if np.uint64(x) < np.uint64(width):  # a negative one is huge
                                sums[n] += read(maps, (b, top + i, x, c)) * weights
                for n in range(ROW):
                    if first + n < columns:
                        write(out, (b, row, first + n, c), _activate(sums[n], activation))


@kernel()
def row_means(image: np.ndarray, out: np.ndarray) -> None:
    """From `image` [H, W, C] to `out` [H, C]."""
    height, width, channels = image.shape
    for y in prange(height):
        for run in range(runs(channels)):
            c = run_start(run, channels)
            total = read(image, (y, 0, c))
            for x in range(1, width):
                total += read(image, (y, x, c))
            write(out, (y, c), total * (1 / width))


@kernel()
def scale(image: np.ndarray, gate: np.ndarray) -> None:
    """`image` [H, W, C] *= `gate` [C]"""
    for y in prange(len(image)):
        for x in range(image.shape[1]):
            for c in range(len(gate)):
                image[y, x, c] *= gate[c]


@kernel(fastmath={"contract"})
def depthwise_backward(
    maps: np.ndarray,
    filters: np.ndarray,
    upstream: np.ndarray,
    stride: int,
    map_gradient: np.ndarray,
    filter_gradient: np.ndarray,
) -> None:
    """Gradients of a centred convolution by `filters` [K, K, C]; the filters' are per image."""
    batch, height, width, channels = maps.shape
    size = len(filters)
    for b in prange(batch):
        total = np.zeros(maps.shape[1:], np.float32)
        filter_gradient[b] = 0
        for row in range(upstream.shape[1]):
            top = row * stride - size // 2
            for i in range(max(-top, 0), min(size, height - top)):
                for column in range(upstream.shape[2]):
                    left = column * stride - size // 2
                    for j in range(max(-left, 0), min(size, width - left)):
                        y, x = top + i, left + j
                        for c in range(channels):
                            up = load(upstream[b, row, column, c])
                            total[y, x, c] += up * filters[i, j, c]
                            filter_gradient[b, i, j, c] += up * load(maps[b, y, x, c])
        copy(total.ravel(), map_gradient[b].ravel())
