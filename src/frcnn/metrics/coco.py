"""The COCO protocol: AP over ten overlap thresholds, by object size, and average recall."""

from typing import NamedTuple

import numpy as np

from frcnn.jit import jit
from frcnn.metrics.overlap import overlap
from frcnn.metrics.table import (
    HIT,
    IGNORED,
    MISS,
    Table,
    box_areas,
    precision_at,
    precision_envelope,
)

THRESHOLDS = np.linspace(0.5, 0.95, 10)
RECALLS = np.linspace(0, 1, 101)
_SIZES = (0, 1e10), (0, 32**2), (32**2, 96**2), (96**2, 1e10)


class CocoResult(NamedTuple):
    """NaN stands where a class has no objects of a size. Sizes are all, small, medium, large."""

    precision: np.ndarray  # [classes, sizes, thresholds, recalls]
    recall: np.ndarray  # [classes, sizes, thresholds, limits]: 1, 10 and the full limit


_overlap = jit(inline="always")(overlap)


@jit()
def overlaps(boxes: np.ndarray, objects: np.ndarray, crowd: np.ndarray) -> np.ndarray:
    """`metrics.overlap.overlaps`, for compiled loops over many small groups."""
    table = np.empty((len(boxes), len(objects)))
    for n in range(len(boxes)):
        for g in range(len(objects)):
            table[n, g] = _overlap(boxes[n], objects[g], crowd[g])
    return table


@jit()
def _judge(
    boxes: np.ndarray,
    objects: np.ndarray,
    crowd: np.ndarray,
    skipped: np.ndarray,
    groups: np.ndarray,
    limit: int,
    verdicts: np.ndarray,
) -> None:
    """Give each detection its best unclaimed object, preferring those that are not `skipped`."""
    for first, last, start, end in groups:
        if start == end:
            continue
        table = overlaps(
            boxes[first : min(last, first + limit)], objects[start:end], crowd[start:end]
        )
        claimed = np.zeros((len(THRESHOLDS), end - start), np.bool_)
        for d in range(len(table)):
            near = np.flatnonzero(table[d] >= THRESHOLDS[0] - 1e-7)
            for t in range(len(THRESHOLDS)):
                best, merit = -1, 0.0
                for g in near:
                    # The margin keeps an exact tie with the threshold despite float32 corners.
                    if table[d, g] >= THRESHOLDS[t] - 1e-7 and not claimed[t, g]:
                        value = table[d, g] + (0 if skipped[start + g] else 1)
                        if value >= merit:
                            best, merit = int(g), value
                if best >= 0:
                    claimed[t, best] = not crowd[start + best]
                    verdicts[t, first + d] = IGNORED if skipped[start + best] else HIT


def coco_verdicts(table: Table, limit: int, size: int = 0) -> tuple[np.ndarray, np.ndarray]:
    """Each detection's verdict [thresholds, D], and how many objects of each class count."""
    (low, high), areas = _SIZES[size], box_areas(table.boxes)
    skipped = table.ignore | (table.object_areas < low) | (table.object_areas > high)
    unmatched = np.where((areas < low) | (areas > high) | (table.ranks >= limit), IGNORED, MISS)
    verdicts = np.tile(unmatched.astype(np.int8), (len(THRESHOLDS), 1))
    _judge(table.boxes, table.objects, table.ignore, skipped, table.groups, limit, verdicts)
    return verdicts, np.bincount(table.object_labels[~skipped], minlength=len(table.counts))


def coco_result(table: Table, limit: int) -> CocoResult:
    """Score the best `limit` detections of each class in each image."""
    shape = len(table.by_score), len(_SIZES), len(THRESHOLDS)
    precision, recall = np.full((*shape, len(RECALLS)), np.nan), np.full((*shape, 3), np.nan)
    for size in range(len(_SIZES)):
        verdicts, counts = coco_verdicts(table, limit, size)
        for label in np.flatnonzero(counts):
            rows = table.by_score[label]
            ranks = table.ranks[rows]
            for t, ranked in enumerate(verdicts[:, rows]):
                envelope = precision_envelope(ranked)
                precision[label, size, t] = precision_at(envelope, counts[label], RECALLS)
                hits = ranks[ranked == HIT, None] < np.array([1, 10, limit])
                recall[label, size, t] = hits.sum(0) / counts[label]
    return CocoResult(precision, recall)
