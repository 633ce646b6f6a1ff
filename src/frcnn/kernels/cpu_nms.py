"""Greedy non-maximum suppression in Numba."""

import numpy as np
from numba import prange

from frcnn.jit import jit, kernel

_BLOCK = 64


@jit(error_model="numpy", inline="always")
def _is_suppressed(box: np.ndarray, kept: np.ndarray, count: int, threshold: float) -> bool:
    x1, y1, x2, y2 = box[0], box[1], box[2], box[3]
    area = (x2 - x1) * (y2 - y1)
    zero = np.float32(0)
    # Whole blocks vectorise; unused columns are empty boxes, which suppress nothing.
    for block in range((count + _BLOCK - 1) // _BLOCK):
        hit = False
        for i in range(_BLOCK):
            width = max(min(x2, kept[block, 2, i]) - max(x1, kept[block, 0, i]), zero)
            height = max(min(y2, kept[block, 3, i]) - max(y1, kept[block, 1, i]), zero)
            shared = width * height
            hit |= shared / (kept[block, 4, i] + area - shared) > threshold
        if hit:
            return True
    return False


@jit(error_model="numpy")
def _suppress(boxes: np.ndarray, scores: np.ndarray, threshold: float, out: np.ndarray) -> None:
    candidates = np.flatnonzero(scores > -np.inf)
    order = candidates[np.argsort(-scores[candidates], kind="mergesort")]
    kept = np.zeros((min(len(order), len(out)) // _BLOCK + 1, 5, _BLOCK), np.float32)
    count = 0
    for index in order:
        box = boxes[index]
        if _is_suppressed(box, kept, count, threshold):
            continue
        column = kept[count // _BLOCK, :, count % _BLOCK]
        column[0], column[1], column[2], column[3] = box[0], box[1], box[2], box[3]
        column[4] = (box[2] - box[0]) * (box[3] - box[1])
        out[count] = index
        count += 1
        if count == len(out):
            break


@kernel()
def nms(boxes: np.ndarray, scores: np.ndarray, threshold: float, out: np.ndarray) -> None:
    """Write each list's survivors into `out` [L, limit], best first. Scores of -inf are absent."""
    for row in prange(len(boxes)):
        _suppress(boxes[row], scores[row], threshold, out[row])
