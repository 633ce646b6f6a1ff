"""Winograd's F(4×4, 3×3): a 3×3 convolution as 36 matrix products, at a quarter of the work.

Maps are [B, H, W, C] and tiles [T, 36, C], in float32 or bfloat16. C is at least LANES.
"""

from typing import Any

import numpy as np
from numba import prange

from frcnn.jit import jit, kernel
from frcnn.kernels.cpu_conv import pointwise
from frcnn.kernels.simd import read, registers, run_start, runs, write

# The polynomials are sampled at 0, ±a, ±b and infinity. These round less than the usual 1 and 2.
_A, _B = np.float32(0.625), np.float32(1.5)
_AA, _BB = _A * _A, _B * _B
_AAA, _BBB, _PRODUCT, _SUM = _AA * _A, _BB * _B, _AA * _BB, _AA + _BB

_POINTS = np.array([0, _A, -_A, _B, -_B], float)
_GAPS = (_POINTS[:, None] - _POINTS + np.eye(5)).prod(1, keepdims=True)
FILTER = np.vstack([np.vander(_POINTS, 3, increasing=True) / _GAPS, [0, 0, 1]])
"""G, which takes a 3×3 filter g to its 6×6 form G g Gᵀ."""


@jit(inline="always")
def _spread(d: Any) -> None:
    """d = Bᵀ d, for six vectors."""
    near_even, near_odd = d[4] - _BB * d[2], _A * (d[3] - _BB * d[1])
    far_even, far_odd = d[4] - _AA * d[2], _B * (d[3] - _AA * d[1])
    d[0], d[5] = _PRODUCT * d[0] - _SUM * d[2] + d[4], _PRODUCT * d[1] - _SUM * d[3] + d[5]
    d[1], d[2] = near_even + near_odd, near_even - near_odd
    d[3], d[4] = far_even + far_odd, far_even - far_odd


@jit(inline="always")
def _collect(m: Any) -> None:
    """m = Aᵀ m, from six vectors to the first four."""
    near_even, near_odd, far_even, far_odd = m[1] + m[2], m[1] - m[2], m[3] + m[4], m[3] - m[4]
    m[0], m[2] = m[0] + near_even + far_even, _AA * near_even + _BB * far_even
    m[1], m[3] = _A * near_odd + _B * far_odd, _AAA * near_odd + _BBB * far_odd + m[5]


@jit(inline="always")
def _corner(tile: int, height: int, width: int) -> tuple[int, int, int]:
    """The image, top row and left column of a 4×4 output tile."""
    across, down = (width + 3) // 4, (height + 3) // 4
    return tile // (across * down), tile // across % down * 4, tile % across * 4


@kernel()
def to_tiles(maps: np.ndarray, first: int, tiles: np.ndarray) -> None:
    """Transform the zero-padded 6×6 input tiles from number `first` into `tiles`."""
    _, height, width, channels = maps.shape
    for t in prange(len(tiles)):
        b, top, left = _corner(first + np.int64(t), height, width)
        half = np.empty((6, 6, channels), np.float32)
        for j in range(6):
            for run in range(runs(channels)):
                c, column = run_start(run, channels), registers(0)
                for i in range(6):
                    if 0 <= top + i - 1 < height and 0 <= left + j - 1 < width:
                        column[i] = read(maps, (b, top + i - 1, left + j - 1, c))
                _spread(column)
                for i in range(6):
                    write(half, (i, j, c), column[i])
        for i in range(6):
            for run in range(runs(channels)):
                c, row = run_start(run, channels), registers(0)
                for j in range(6):
                    row[j] = read(half, (i, j, c))
                _spread(row)
                for j in range(6):
                    write(tiles, (t, 6 * i + j, c), row[j])


@kernel()
def from_tiles(
    tiles: np.ndarray, first: int, bias: np.ndarray, floor: float, maps: np.ndarray
) -> None:
    """Transform `tiles` back into `maps`, adding `bias` and clamping at `floor`."""
    _, height, width, channels = maps.shape
    for t in prange(len(tiles)):
        b, top, left = _corner(first + np.int64(t), height, width)
        half = np.empty((4, 6, channels), np.float32)
        for j in range(6):
            for run in range(runs(channels)):
                c, column = run_start(run, channels), registers(0)
                for i in range(6):
                    column[i] = read(tiles, (t, 6 * i + j, c))
                _collect(column)
                for i in range(4):
                    write(half, (i, j, c), column[i])
        for i in range(min(4, height - top)):
            for run in range(runs(channels)):
                c, row = run_start(run, channels), registers(0)
                for j in range(6):
                    row[j] = read(half, (i, j, c))
                _collect(row)
                for j in range(4):
                    if left + j < width:
                        value = max(row[j] + read(bias, (c,)), floor)
                        write(maps, (b, top + i, left + j, c), value)


_pointwise = pointwise.serial


@kernel()
def multiply(tiles: np.ndarray, panels: np.ndarray, out: np.ndarray) -> None:
    """The 36 products, in float32."""
    zero = np.zeros(out.shape[2], np.float32)
    for g in prange(36):
        _pointwise(tiles[:, g], panels[g], zero, 0, out[:0, g], out[:, g])


_to_tiles, _multiply, _from_tiles = to_tiles.serial, multiply.serial, from_tiles.serial


@kernel()
def convolve(
    maps: np.ndarray,
    total: int,
    panels: np.ndarray,
    tiles: np.ndarray,
    products: np.ndarray,
    bias: np.ndarray,
    floor: float,
    out: np.ndarray,
) -> None:
    """Each thread takes its share of the `total` tiles through all three steps, a few at a time.

    `tiles` and `products` [threads, T, 36, C] are scratch space that stays in its cache.
    """
    threads, most = tiles.shape[:2]
    for thread in prange(threads):
        start, end = np.int64(thread) * total // threads, (np.int64(thread) + 1) * total // threads
        for first in range(start, end, most):
            before, after = tiles[thread, : end - first], products[thread, : end - first]
            _to_tiles(maps, first, before)
            _multiply(before, panels, after)
            _from_tiles(after, first, bias, floor, out)
