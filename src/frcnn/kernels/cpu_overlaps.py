"""What the matcher needs to know of candidates' overlaps with objects, in one pass for each."""

import numpy as np
from numba import prange

from frcnn.jit import kernel

_ZERO = np.float32(0)


@kernel(error_model="numpy", fastmath={"nnan", "nsz"})
def overlaps(
    candidates: np.ndarray,
    areas: np.ndarray,
    usable: np.ndarray,
    objects: np.ndarray,
    ignore: np.ndarray,
    valid: np.ndarray,
    best: np.ndarray,
    index: np.ndarray,
    covered: np.ndarray,
    chosen: np.ndarray,
) -> None:
    """Fill the last four, [B, N] and zero so far, for `candidates` [B, 4, N]. See `ops.matcher`."""
    for b in prange(len(candidates)):
        x1, y1, x2, y2 = candidates[b, 0], candidates[b, 1], candidates[b, 2], candidates[b, 3]
        row = np.empty_like(x1)
        for g in np.flatnonzero(valid[b]):
            left, top, right, bottom = objects[b, g]
            for n in range(len(row)):
                width = max(min(right, x2[n]) - max(left, x1[n]), _ZERO)
                height = max(min(bottom, y2[n]) - max(top, y1[n]), _ZERO)
                row[n] = width * height * usable[b, n]
            if ignore[b, g]:
                for n in range(len(row)):
                    covered[b, n] = max(covered[b, n], row[n])
                continue
            area, highest = abs((right - left) * (bottom - top)), _ZERO
            for n in range(len(row)):
                row[n] /= area + areas[b, n] - row[n]
                highest = max(highest, row[n])
            for n in range(len(row)):
                index[b, n] = g if row[n] > best[b, n] else index[b, n]
                best[b, n] = max(best[b, n], row[n])
            for n in range(len(row) if highest > 0 else 0):
                chosen[b, n] |= row[n] == highest
