"""A matrix product that skips the zeros of its left side, [M, K] × [K, N].

Nine in ten of the values that VGG-16 pools are zero, and fc6 is most of its head's work.
K is cut into blocks, each of whose rows lists its other values and their places.
"""

import numpy as np
from numba import prange

from frcnn.jit import jit, kernel
from frcnn.kernels.bfloat16 import copy

BLOCK = 256  # a square of the right side with this side stays in the cache
_ROWS = 1024


@kernel()
def gather(left: np.ndarray, values: np.ndarray, places: np.ndarray, counts: np.ndarray) -> None:
    """Fill `values` and `places` [blocks, M, BLOCK], and their `counts`, in multiples of four."""
    for row in prange(len(left)):
        for block in range(len(counts)):
            part = left[row, block * BLOCK : (block + 1) * BLOCK]
            own, where, count = values[block, row], places[block, row], np.uint64(0)
            for place in range(len(part)):  # a branch here would often be mispredicted
                where[count] = place
                count += np.uint64(part[place] != 0)
            for i in range(count):
                own[i] = part[where[i]]
            while count % np.uint64(4):
                own[count], where[count] = 0, 0
                count += np.uint64(1)
            counts[block, row] = count


@jit(fastmath={"contract"}, inline="always")
def _add_rows(
    values: np.ndarray, places: np.ndarray, count: int, square: np.ndarray, total: np.ndarray
) -> None:
    for i in range(0, count, 4):
        a, b, c, d = values[i], values[i + 1], values[i + 2], values[i + 3]
        p, q, r, s = places[i], places[i + 1], places[i + 2], places[i + 3]
        for n in range(len(total)):
            total[n] = (
                total[n] + a * square[p, n] + b * square[q, n] + c * square[r, n] + d * square[s, n]
            )


@kernel(fastmath={"contract"})
def multiply(
    values: np.ndarray, places: np.ndarray, counts: np.ndarray, right: np.ndarray, out: np.ndarray
) -> None:
    """Fill `out`. Each task owns a part of it, so results repeat exactly."""
    across, down = -(-out.shape[1] // BLOCK), -(-len(out) // _ROWS)
    for task in prange(across * down):
        top, first = np.int64(task) // across * _ROWS, np.int64(task) % across * BLOCK
        height, width = min(_ROWS, len(out) - top), min(BLOCK, out.shape[1] - first)
        square, totals = np.empty((BLOCK, width), np.float32), np.zeros((height, width), np.float32)
        for block in range(len(counts)):
            for k in range(min(BLOCK, len(right) - block * BLOCK)):
                copy(right[block * BLOCK + k, first : first + width], square[k])
            for row in range(height):
                at = block, top + row
                _add_rows(values[at], places[at], counts[at], square, totals[row])
        for row in range(height):
            copy(totals[row], out[top + row, first : first + width])
