"""Scoring detections against labels, under both protocols."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np

from frcnn.data.sample import Sample
from frcnn.detections import Detections
from frcnn.metrics.coco import coco_result
from frcnn.metrics.table import tabulate
from frcnn.metrics.thresholds import best_threshold, class_thresholds
from frcnn.metrics.voc import voc_ap, voc_verdicts

COCO_LIMIT = 100
COCO_STATISTICS = (
    *("ap", "ap50", "ap75", "ap_small", "ap_medium", "ap_large"),
    *("ar1", "ar10", "ar", "ar_small", "ar_medium", "ar_large"),
)


@dataclass(frozen=True)
class ClassScores:
    ap: float
    ap50: float
    ap75: float
    voc07_ap50: float
    voc_ap50: float
    objects: int
    min_score: float
    """The threshold to detect with. Over all classes, it has the best F1 at an overlap of 0.5."""


@dataclass(frozen=True)
class Scores(ClassScores):
    """Means over the classes that have objects, as fractions."""

    images: int
    max_detections: int
    """How many detections of one class in one image the COCO figures count."""
    class_min_scores: tuple[float, ...]
    """Every class's own threshold, in the dataset's order, whether it has objects or not."""
    classes: dict[str, ClassScores]
    coco: dict[str, float | None]
    """COCO's twelve statistics. None stands where no object has that size."""
    curves: dict[str, list[float]] = field(repr=False)
    """Each class's precision at 101 recalls, at an overlap of 0.5."""

    def to_dict(self) -> dict[str, Any]:
        hidden = "curves", "class_min_scores"
        return {key: value for key, value in asdict(self).items() if key not in hidden}


def fitting_limit(samples: Sequence[Sample]) -> int:
    """COCO's limit, unless an image has more objects: then twice their number."""
    most = max(int((~sample.ignore).sum()) for sample in samples)
    return COCO_LIMIT if most <= COCO_LIMIT else 2 * most


def score(
    samples: Sequence[Sample],
    found: Sequence[Detections],
    classes: Sequence[str],
    limit: int = COCO_LIMIT,
    borrowed: tuple[Sequence[Sample], Sequence[Detections]] = ((), ()),
) -> Scores:
    """Score each sample's detections, whose labels index `classes` as the samples' do.

    `borrowed` images and their detections help to choose the classes' thresholds, and nothing else.
    """
    # Equal scores rank by image id, as they do in pycocotools.
    order = sorted(
        range(len(samples)), key=lambda i: (isinstance(samples[i].id, str), samples[i].id)
    )
    table = tabulate([samples[i] for i in order], [found[i] for i in order], len(classes))
    precision, recall = coco_result(table, limit)
    verdicts, counts = voc_verdicts(table), table.counts
    threshold = best_threshold(table, verdicts)
    wider = table, verdicts
    if borrowed[0]:
        joined = tabulate([*samples, *borrowed[0]], [*found, *borrowed[1]], len(classes))
        wider = joined, voc_verdicts(joined)
    thresholds = class_thresholds(*wider, threshold)
    ap = precision.mean(3)
    rows = np.column_stack([ap[:, 0].mean(1), ap[:, 0, 0], ap[:, 0, 5], voc_ap(table, verdicts)])
    present = np.flatnonzero(counts).tolist()
    statistics = [ap[:, 0], ap[:, 0, 0], ap[:, 0, 5], ap[:, 1], ap[:, 2], ap[:, 3]]
    statistics += [*recall[:, 0].T, *(recall[:, size, :, 2] for size in (1, 2, 3))]
    ap_all, ap50, ap75, voc07_ap50, voc_ap50 = (_mean(column) or 0.0 for column in rows.T)
    figures: list[list[Any]] = [
        [*row, *rest] for row, *rest in zip(rows.tolist(), counts.tolist(), thresholds, strict=True)
    ]
    return Scores(
        *(ap_all, ap50, ap75, voc07_ap50, voc_ap50),
        objects=int(counts.sum()),
        images=len(samples),
        max_detections=limit,
        min_score=threshold,
        class_min_scores=thresholds,
        classes={classes[k]: ClassScores(*figures[k]) for k in present},
        coco=dict(zip(COCO_STATISTICS, map(_mean, statistics), strict=True)),
        curves={classes[k]: precision[k, 0, 0].tolist() for k in present},
    )


def _mean(values: np.ndarray) -> float | None:
    known = values[~np.isnan(values)]
    return float(known.mean()) if len(known) else None
