"""A matrix product that skips the zeros of its left side, [M, K] × [K, N].

K is cut into blocks, each of whose rows lists its other values and their places.
"""

import numpy as np
from numba import prange

from frcnn.jit import kernel
from frcnn.kernels.bfloat16 import copy
from frcnn.kernels.simd import LANES, ROW, read, registers, write

BLOCK = 128  # that many rows of a strip of the right side stay in the cache
_STRIPS, _STRIP = 3, ROW * LANES
_ROWS, _COLUMNS = 1024, _STRIPS * _STRIP


@kernel()
def gather(left: np.ndarray, values: np.ndarray, places: np.ndarray, counts: np.ndarray) -> None:
    """Fill `values` and `places` [blocks, M, BLOCK], and their `counts`."""
    for row in prange(len(left)):
        for block in range(len(counts)):
            part = left[row, block * BLOCK : (block + 1) * BLOCK]
            own, where, count = values[block, row], places[block, row], np.uint64(0)
            for place in range(len(part)):  # a branch here would often be mispredicted
                where[count] = place
                count += np.uint64(part[place] != 0)
            for i in range(count):
                own[i] = part[where[i]]
            counts[block, row] = count


@kernel()
def multiply(
    values: np.ndarray, places: np.ndarray, counts: np.ndarray, right: np.ndarray, out: np.ndarray
) -> None:
    """Fill `out`. Each task owns a part of it, so results repeat exactly."""
    across, down = -(-out.shape[1] // _COLUMNS), -(-len(out) // _ROWS)
    for task in prange(across * down):
        top, first = np.int64(task) // across * _ROWS, np.int64(task) % across * _COLUMNS
        height, width = min(_ROWS, len(out) - top), min(_COLUMNS, out.shape[1] - first)
        strips = np.zeros((_STRIPS, BLOCK, _STRIP), np.float32)
        totals = np.zeros((height, _COLUMNS), np.float32)
        for block in range(len(counts)):
            for k in range(min(BLOCK, len(right) - block * BLOCK)):
                source = right[block * BLOCK + k, first : first + width]
                for s in range(_STRIPS):
                    copy(source[s * _STRIP : (s + 1) * _STRIP], strips[s, k])
            for s, row in np.ndindex(-(-width // _STRIP), height):
                sums = registers(0)
                for n in range(ROW):
                    sums[n] = read(totals, (row, s * _STRIP + n * LANES))
                for i in range(counts[block, top + row]):
                    value, place = values[block, top + row, i], places[block, top + row, i]
                    for n in range(ROW):
                        sums[n] += value * read(strips, (s, place, n * LANES))
                for n in range(ROW):
                    write(totals, (row, s * _STRIP + n * LANES), sums[n])
        for row in range(height):
            copy(totals[row, :width], out[top + row, first : first + width])
