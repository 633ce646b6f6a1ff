"""Choosing the score above which detections are reported: overall, and for each class."""

from collections.abc import Sequence

import numpy as np

from frcnn.data.sample import Sample
from frcnn.metrics.table import HIT, IGNORED, Table

_LOGITS = np.linspace(-4.55, 4.55, 183)  # scores from just over 0.01 to 0.99
_BLUR = 0.06
_PULL = 0.05
_ENOUGH_OBJECTS = 10
_MOST_BORROWED = 200


def borrowed_samples(train: Sequence[Sample], val: Sequence[Sample], classes: int) -> list[Sample]:
    """Training images that hold the classes of which `val` has too few to set a threshold."""

    def counts(sample: Sample) -> np.ndarray:
        return np.bincount(sample.labels[~sample.ignore], minlength=classes)

    lacking = _ENOUGH_OBJECTS - sum(map(counts, val), np.zeros(classes, int))
    borrowed: list[Sample] = []
    for index in np.random.default_rng(0).permutation(len(train)).tolist():
        if len(borrowed) == _MOST_BORROWED or lacking.max() <= 0:
            break
        if (held := counts(train[index]))[lacking > 0].any():
            borrowed.append(train[index])
            lacking -= held
    return borrowed


def best_threshold(table: Table, verdicts: np.ndarray) -> float:
    """The threshold with the best F1 over all classes."""
    if not (verdicts == HIT).any():
        return 0.5
    order = np.argsort(-table.scores)
    hits, counted = np.cumsum(verdicts[order] == HIT), np.cumsum(verdicts[order] != IGNORED)
    last = (hits / (counted + table.counts.sum())).argmax()
    # Midway to the next score down, so that the last good detection is not on the edge.
    return float(np.append(table.scores[order], 0)[last : last + 2].mean().round(3).clip(0, 1))


def class_thresholds(table: Table, verdicts: np.ndarray, shared: float) -> tuple[float, ...]:
    """For each class, a threshold with a high F1 at which precision and recall are in balance.

    The best F1 of a few objects is an accident of their scores. So the scores are blurred, and a
    class leaves the `shared` threshold only as far as its objects give it reason to.
    """
    above = _sigmoid((_LOGITS[:, None] - _LOGITS) / _BLUR)
    steps = np.searchsorted(_sigmoid(_LOGITS), table.scores).clip(max=len(_LOGITS) - 1)
    straying = np.abs(_LOGITS - np.interp(shared, _sigmoid(_LOGITS), _LOGITS))
    thresholds = []
    for rows, objects in zip(table.by_score, table.counts.tolist(), strict=True):
        hits, said = (
            np.bincount(steps[rows[counted]], minlength=len(_LOGITS)) @ above
            for counted in (verdicts[rows] == HIT, verdicts[rows] != IGNORED)
        )
        if not hits.any():
            thresholds.append(shared)
            continue
        f1, weaker = 2 * hits / (said + objects), hits / np.maximum(said, objects)
        merit = (f1 + weaker) / 2 - _PULL * straying / objects
        thresholds.append(round(float(_sigmoid(_LOGITS)[merit.argmax()]), 3))
    return tuple(thresholds)


def _sigmoid(logits: np.ndarray) -> np.ndarray:
    return 1 / (1 + np.exp(-logits))
