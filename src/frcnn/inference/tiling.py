"""Merging the detections of overlapping tiles, so that each object is reported once."""

from collections.abc import Sequence

import numpy as np
from numba import njit

from frcnn.data.tiles import OVERLAP, Window
from frcnn.inference.engine import Output
from frcnn.metrics.overlap import overlaps

_SAME_IOU = 0.5
_EDGE = 0.015  # of a tile's side: a box this near an inner edge is taken to be cut by it


def merge_tiles(outputs: Sequence[Output], windows: Sequence[Window]) -> Output:
    """`outputs` are in the image's pixels. The first, like the first window, is the whole image."""
    boxes, scores, labels = (np.concatenate(field) for field in zip(*outputs, strict=True))
    frames = np.repeat(np.array(windows, float), [len(output.scores) for output in outputs], 0)
    tile = max(windows[1][2:])
    inner = frames != np.array(windows[0])
    cut = inner & (np.abs(boxes - frames) < _EDGE * tile)
    sides = boxes[:, 2:] - boxes[:, :2]
    # A piece thinner than the overlap lies inside the next tile too, which sees more of its object.
    sliver = (cut & (np.tile(sides, 2) < (OVERLAP - 2 * _EDGE) * tile)).any(1)
    # The whole-image pass is coarse, and only needed for what no tile is sure to hold.
    blurred = ~inner.any(1) & (sides.max(1) < OVERLAP * tile)
    rows = np.flatnonzero(~sliver & ~blurred)
    rows = rows[np.lexsort((-scores[rows], labels[rows]))]

    merged, kept = boxes.astype(float), []
    for group in np.split(rows, np.flatnonzero(np.diff(labels[rows])) + 1):
        kept.append(_merge(merged, frames, cut, group))
    rows = np.concatenate(kept)
    rows = rows[np.argsort(-scores[rows], kind="stable")]
    return Output(merged[rows].astype(np.float32), scores[rows], labels[rows])


@njit(cache=True, nogil=True)
def _merge(boxes: np.ndarray, frames: np.ndarray, cut: np.ndarray, order: np.ndarray) -> np.ndarray:
    """Greedily keep the rows of one class, best first, growing cut boxes by their other pieces.

    Two boxes are one object if they agree within the part of the image that both windows see.
    """
    kept, count = np.empty_like(order), 0
    pair, plain = np.empty((2, 4)), np.zeros(1, np.bool_)
    for new in order:
        for old in kept[:count]:
            a, b = boxes[old], boxes[new]
            if a[0] >= b[2] or b[0] >= a[2] or a[1] >= b[3] or b[1] >= a[3]:
                continue
            for i in range(4):
                low = max(frames[old, i % 2], frames[new, i % 2])
                high = min(frames[old, i % 2 + 2], frames[new, i % 2 + 2])
                pair[0, i], pair[1, i] = min(max(a[i], low), high), min(max(b[i], low), high)
            if overlaps(pair[:1], pair[1:], plain)[0, 0] > _SAME_IOU:
                for i in range(4):
                    further = (
                        frames[new, i] < frames[old, i]
                        if i < 2
                        else frames[new, i] > frames[old, i]
                    )
                    if cut[old, i] and further:
                        a[i], frames[old, i], cut[old, i] = b[i], frames[new, i], cut[new, i]
                break
        else:
            kept[count] = new
            count += 1
    return kept[:count]
