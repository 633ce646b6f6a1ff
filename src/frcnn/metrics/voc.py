"""The PASCAL VOC protocol at an overlap of 0.5: 11-point AP (2007) and all-point AP (2010 on)."""

from typing import NamedTuple

import numpy as np
from numba import njit

from frcnn.metrics.overlap import overlaps
from frcnn.metrics.table import HIT, IGNORED, Table, precision_at, precision_envelope


@njit(cache=True, nogil=True)
def _judge(
    boxes: np.ndarray, objects: np.ndarray, difficult: np.ndarray, groups: np.ndarray
) -> np.ndarray:
    """Each detection tries only its best object, and misses if that one is already claimed."""
    verdicts = np.zeros(len(boxes), np.int8)
    claimed = np.zeros(len(objects), np.bool_)
    for first, last, start, end in groups:
        if start == end:
            continue
        overlap = overlaps(boxes[first:last], objects[start:end], np.zeros(end - start, np.bool_))
        for d in range(len(overlap)):
            best = overlap[d].argmax()
            if overlap[d, best] > 0.5 and not claimed[start + best]:
                verdicts[first + d] = IGNORED if difficult[start + best] else HIT
                claimed[start + best] = not difficult[start + best]
    return verdicts


class VocResult(NamedTuple):
    ap: np.ndarray  # [classes, 2]: 11-point and all-point, NaN where a class has no objects
    threshold: float  # the minimum score that gives the best F1 over all classes


def voc_result(table: Table) -> VocResult:
    verdicts = _judge(table.boxes, table.objects, table.ignore, table.groups)
    counts = np.bincount(table.object_labels[~table.ignore], minlength=len(table.by_score))
    result = np.full((len(counts), 2), np.nan)
    for label in np.flatnonzero(counts):
        envelope = precision_envelope(verdicts[table.by_score[label]])
        eleven = precision_at(envelope, counts[label], np.arange(11) / 10)
        result[label] = eleven.mean(), envelope.sum() / counts[label]
    return VocResult(result, _best_threshold(table.scores, verdicts, counts.sum()))


def _best_threshold(scores: np.ndarray, verdicts: np.ndarray, objects: int) -> float:
    if not (verdicts == HIT).any():
        return 0.5
    order = np.argsort(-scores)
    hits, counted = np.cumsum(verdicts[order] == HIT), np.cumsum(verdicts[order] != IGNORED)
    last = (hits / (counted + objects)).argmax()
    # Midway to the next score down, so that the last good detection is not on the edge.
    return float(np.append(scores[order], 0)[last : last + 2].mean().round(3).clip(0, 1))
