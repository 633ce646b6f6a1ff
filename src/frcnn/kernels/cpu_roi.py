"""RoIAlign and RoI max pooling in Numba, for one pyramid level at a time.

`features` [B, H, W, C]; `boxes` [B, N, 4] in cells; `pooled` [B, N, rows, columns, C].
`chosen` [B, N] marks this level's boxes. With `samples` of 0 a bin takes its maximum.
`features` and `pooled` may be bfloat16. Sums are float32. Going forward, C is at least LANES.
"""

import numpy as np
from numba import prange

from frcnn.jit import jit, kernel
from frcnn.kernels.bfloat16 import copy, load
from frcnn.kernels.simd import ROW, read, registers, run_start, runs, write

_CHANNEL_BLOCK = 128


@jit(error_model="numpy")
def _taps(start: float, end: float, bins: int, samples: int, size: int) -> tuple[np.ndarray, ...]:
    """Along one axis: each bin's number of distinct cells, the cells, and their weights."""
    counts = np.zeros(bins, np.int64)
    cells = np.zeros((bins, 2 * samples), np.int64)
    weights = np.zeros((bins, 2 * samples), np.float32)
    step = (end - start) / np.float32(bins)
    for i in range(bins):
        for sample in range(samples):
            at = (
                start + np.float32(i) * step + np.float32(sample + 0.5) * step / np.float32(samples)
            )
            if not -1 <= at <= size:
                continue
            clamped = min(max(float(at), 0.0), size - 1.0)
            low = int(clamped)
            for cell, weight in ((low, 1 - (clamped - low)), (low + 1, clamped - low)):
                if weight > 0:
                    slot = 0
                    while slot < counts[i] and cells[i, slot] != cell:
                        slot += 1
                    counts[i] = max(counts[i], slot + 1)
                    cells[i, slot] = cell
                    weights[i, slot] += weight / samples
    return counts, cells, weights


@jit(error_model="numpy")
def _spans(start: float, end: float, bins: int, size: int) -> np.ndarray:
    """Along one axis: each bin's first cell and the one past its last, quantised as in Caffe."""
    first = int(start + np.copysign(0.5, start))
    step = np.float32(max(int(end + np.copysign(0.5, end)) - first + 1, 1)) / np.float32(bins)
    spans = np.empty((bins, 2), np.int64)
    for i in range(bins):
        spans[i, 0] = min(max(first + int(np.floor(np.float32(i) * step)), 0), size)
        spans[i, 1] = min(max(first + int(np.ceil(np.float32(i + 1) * step)), 0), size)
    return spans


@jit()
def _align(image: np.ndarray, box: np.ndarray, grid: np.ndarray, samples: int) -> None:
    row_counts, ys, y_weights = _taps(box[1], box[3], grid.shape[0], samples, image.shape[0])
    column_counts, xs, x_weights = _taps(box[0], box[2], grid.shape[1], samples, image.shape[1])
    rows, columns, channels = grid.shape
    for row, column in np.ndindex(rows, columns):
        for first in range(0, runs(channels), ROW):
            sums = registers(0)
            for i, j in np.ndindex(row_counts[row], column_counts[column]):
                y, x, weight = ys[row, i], xs[column, j], y_weights[row, i] * x_weights[column, j]
                for n in range(ROW):
                    sums[n] += weight * read(image, (y, x, run_start(first + n, channels)))
            for n in range(ROW):
                write(grid, (row, column, run_start(first + n, channels)), sums[n])


@jit(fastmath={"contract"})
def _unalign(
    gradient: np.ndarray, box: np.ndarray, grid: np.ndarray, samples: int, channels: slice
) -> None:
    row_counts, ys, y_weights = _taps(box[1], box[3], grid.shape[0], samples, gradient.shape[0])
    column_counts, xs, x_weights = _taps(box[0], box[2], grid.shape[1], samples, gradient.shape[1])
    for row, column in np.ndindex(grid.shape[:2]):
        pooled = grid[row, column, channels]
        for i, j in np.ndindex(row_counts[row], column_counts[column]):
            weight = y_weights[row, i] * x_weights[column, j]
            cell = gradient[ys[row, i], xs[column, j], channels]
            for c in range(len(cell)):
                cell[c] += weight * load(pooled[c])


@jit()
def _max_pool(image: np.ndarray, box: np.ndarray, grid: np.ndarray) -> None:
    ys = _spans(box[1], box[3], grid.shape[0], image.shape[0])
    xs = _spans(box[0], box[2], grid.shape[1], image.shape[1])
    for row in range(grid.shape[0]):
        for column in range(grid.shape[1]):
            pooled = grid[row, column]
            if ys[row, 0] < ys[row, 1] and xs[column, 0] < xs[column, 1]:
                pooled[:] = -np.inf
            for y in range(ys[row, 0], ys[row, 1]):
                for x in range(xs[column, 0], xs[column, 1]):
                    cell = image[y, x]
                    for c in range(len(cell)):
                        pooled[c] = max(pooled[c], load(cell[c]))


@jit()
def _max_unpool(
    image: np.ndarray, box: np.ndarray, grid: np.ndarray, gradient: np.ndarray, channels: slice
) -> None:
    """Send each bin's gradient to its first maximum, in row-major order."""
    ys = _spans(box[1], box[3], grid.shape[0], image.shape[0])
    xs = _spans(box[0], box[2], grid.shape[1], image.shape[1])
    width = image.shape[1]
    best = np.empty(len(image[0, 0, channels]), np.float32)
    place = np.empty(len(best), np.int32)
    cells = gradient.reshape(-1, gradient.shape[2])[:, channels]
    for row in range(grid.shape[0]):
        for column in range(grid.shape[1]):
            best[:] = -np.inf
            place[:] = -1
            for y in range(ys[row, 0], ys[row, 1]):
                for x in range(xs[column, 0], xs[column, 1]):
                    cell = image[y, x, channels]
                    for c in range(len(cell)):
                        value = load(cell[c])
                        place[c] = np.int32(y * width + x) if value > best[c] else place[c]
                        best[c] = max(best[c], value)
            pooled = grid[row, column, channels]
            for c in range(len(best)):
                if place[c] >= 0:
                    cells[place[c], c] += load(pooled[c])


@kernel()
def forward(
    features: np.ndarray, boxes: np.ndarray, chosen: np.ndarray, pooled: np.ndarray, samples: int
) -> None:
    """Fill the chosen rows of `pooled`."""
    images, rows = np.nonzero(chosen)
    for task in prange(len(rows)):
        b, n = images[task], rows[task]
        if samples:
            _align(features[b], boxes[b, n], pooled[b, n], samples)
        else:
            grid = np.zeros(pooled.shape[2:], np.float32)
            _max_pool(features[b], boxes[b, n], grid)
            copy(grid.ravel(), pooled[b, n].ravel())


@kernel()
def backward(
    features: np.ndarray,
    boxes: np.ndarray,
    chosen: np.ndarray,
    pooled: np.ndarray,
    gradient: np.ndarray,
    samples: int,
) -> None:
    """Add the gradient in `pooled` to `gradient`, which is shaped like `features`."""
    blocks = -(-features.shape[3] // _CHANNEL_BLOCK)
    # Threads own whole images and channels, so sums keep one order and results repeat exactly.
    for task in prange(len(features) * blocks):
        b, block = divmod(np.int64(task), blocks)
        channels = slice(block * _CHANNEL_BLOCK, (block + 1) * _CHANNEL_BLOCK)
        for n in np.flatnonzero(chosen[b]):
            if samples:
                _unalign(gradient[b], boxes[b, n], pooled[b, n], samples, channels)
            else:
                _max_unpool(features[b], boxes[b, n], pooled[b, n], gradient[b], channels)
