"""How well proposals cover the objects."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from frcnn.data.sample import Sample
from frcnn.metrics.overlap import iou


class Coverage(NamedTuple):
    proposals: int
    """The most that any one image may use."""
    recall: float
    """The share of objects that some proposal overlaps by 0.5 or more."""
    mabo: float
    """Each object's best overlap, averaged within its class and then across classes."""


def coverage(
    samples: Sequence[Sample], proposals: Sequence[np.ndarray], counts: Sequence[int]
) -> list[Coverage]:
    """The coverage by each image's first proposals, for each of `counts`."""
    rows = []
    for sample, boxes in zip(samples, proposals, strict=True):
        overlap = iou(boxes, sample.boxes[~sample.ignore])
        rows.append([overlap[:count].max(0, initial=0) for count in counts])
    labels = np.concatenate([sample.labels[~sample.ignore] for sample in samples])
    if not len(labels):
        return []
    return [
        Coverage(
            count,
            float((best >= 0.5).mean()),
            float(np.mean([best[labels == k].mean() for k in np.unique(labels)])),
        )
        for count, best in zip(counts, np.concatenate(rows, 1), strict=True)
    ]
