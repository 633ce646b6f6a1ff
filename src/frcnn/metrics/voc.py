"""The PASCAL VOC protocol at an overlap of 0.5: 11-point AP (2007) and all-point AP (2010 on)."""

import numpy as np

from frcnn.jit import jit
from frcnn.metrics.coco import overlaps
from frcnn.metrics.table import HIT, IGNORED, Table, precision_at, precision_envelope


@jit()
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


def voc_verdicts(table: Table) -> np.ndarray:
    """Whether each detection is a hit, a miss or ignored."""
    return _judge(table.boxes, table.objects, table.ignore, table.groups)


def voc_ap(table: Table, verdicts: np.ndarray) -> np.ndarray:
    """[classes, 2]: 11-point and all-point AP, NaN where a class has no objects."""
    result = np.full((len(table.counts), 2), np.nan)
    for label in np.flatnonzero(table.counts):
        envelope = precision_envelope(verdicts[table.by_score[label]])
        eleven = precision_at(envelope, table.counts[label], np.arange(11) / 10)
        result[label] = eleven.mean(), envelope.sum() / table.counts[label]
    return result
