"""The two kinds of convolution that Numba does faster than torch's CPU library.

Winograd's F(4×4, 3×3) turns a 3×3 convolution into 36 matrix products with a quarter of the
multiplications; its two transforms are here. So is the gradient of a depthwise convolution.
Maps are [B, H, W, C], in float32 or bfloat16.
"""

import numpy as np
from numba import prange

from frcnn.jit import jit, kernel
from frcnn.kernels.bfloat16 import copy, load, store

# The polynomials are sampled at 0, ±a, ±b and infinity. These round less than the usual 1 and 2.
_A, _B = np.float32(0.625), np.float32(1.5)
_AA, _BB = _A * _A, _B * _B
_AAA, _BBB, _PRODUCT, _SUM = _AA * _A, _BB * _B, _AA * _BB, _AA + _BB

_POINTS = np.array([0, _A, -_A, _B, -_B], float)
_GAPS = (_POINTS[:, None] - _POINTS + np.eye(5)).prod(1, keepdims=True)
WINOGRAD_FILTER = np.vstack([np.vander(_POINTS, 3, increasing=True) / _GAPS, [0, 0, 1]])
"""G, which takes a 3×3 filter g to its 6×6 form G g Gᵀ."""


@jit(fastmath={"contract"})
def _spread(d: np.ndarray, out: np.ndarray) -> None:
    """out = Bᵀ d, for six rows of channels."""
    d0, d1, d2, d3, d4, d5 = d[0], d[1], d[2], d[3], d[4], d[5]
    o0, o1, o2, o3, o4, o5 = out[0], out[1], out[2], out[3], out[4], out[5]
    for c in range(len(d0)):
        store(o0, c, _PRODUCT * d0[c] - _SUM * d2[c] + d4[c])
    for c in range(len(d0)):
        even, odd = d4[c] - _BB * d2[c], _A * (d3[c] - _BB * d1[c])
        store(o1, c, even + odd)
        store(o2, c, even - odd)
    for c in range(len(d0)):
        even, odd = d4[c] - _AA * d2[c], _B * (d3[c] - _AA * d1[c])
        store(o3, c, even + odd)
        store(o4, c, even - odd)
    for c in range(len(d0)):
        store(o5, c, _PRODUCT * d1[c] - _SUM * d3[c] + d5[c])


@jit(fastmath={"contract"})
def _collect(m: np.ndarray, out: np.ndarray) -> None:
    """out = Aᵀ m, from six rows of channels to four."""
    m0, m1, m2, m3, m4, m5 = m[0], m[1], m[2], m[3], m[4], m[5]
    o0, o1, o2, o3 = out[0], out[1], out[2], out[3]
    for c in range(len(m0)):
        near, far = load(m1[c]) + load(m2[c]), load(m3[c]) + load(m4[c])
        o0[c], o2[c] = load(m0[c]) + near + far, _AA * near + _BB * far
    for c in range(len(m0)):
        near, far = load(m1[c]) - load(m2[c]), load(m3[c]) - load(m4[c])
        o1[c], o3[c] = _A * near + _B * far, _AAA * near + _BBB * far + load(m5[c])


@jit(inline="always")
def _corner(tile: int, height: int, width: int) -> tuple[int, int, int]:
    """The image, top row and left column of a 4×4 output tile."""
    across, down = (width + 3) // 4, (height + 3) // 4
    return tile // (across * down), tile // across % down * 4, tile % across * 4


@kernel()
def to_tiles(maps: np.ndarray, first: int, tiles: np.ndarray) -> None:
    """Transform the zero-padded 6×6 input tiles from number `first` into `tiles` [T, 6, 6, C]."""
    _, height, width, channels = maps.shape
    for t in prange(len(tiles)):
        b, top, left = _corner(first + np.int64(t), height, width)
        patch = np.empty((6, 6, channels), np.float32)
        half = np.empty((6, 6, channels), np.float32)
        for i in range(6):
            for j in range(6):
                y, x = top + i - 1, left + j - 1
                cell = patch[i, j]
                if 0 <= y < height and 0 <= x < width:
                    copy(maps[b, y, x], cell)
                else:
                    cell[:] = 0
        _spread(patch.reshape(6, -1), half.reshape(6, -1))
        for i in range(6):
            _spread(half[i], tiles[t, i])


@kernel()
def from_tiles(
    tiles: np.ndarray, first: int, bias: np.ndarray, floor: float, maps: np.ndarray
) -> None:
    """Transform `tiles` [T, 6, 6, C] back into `maps`, adding `bias` and clamping at `floor`."""
    _, height, width, channels = maps.shape
    lowest = np.float32(floor)
    for t in prange(len(tiles)):
        b, top, left = _corner(first + np.int64(t), height, width)
        half = np.empty((4, 6, channels), np.float32)
        patch = np.empty((4, channels), np.float32)
        _collect(tiles[t].reshape(6, -1), half.reshape(4, -1))
        for i in range(min(4, height - top)):
            _collect(half[i], patch)
            for j in range(min(4, width - left)):
                source, cell = patch[j], maps[b, top + i, left + j]
                for c in range(channels):
                    store(cell, c, max(source[c] + bias[c], lowest))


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
