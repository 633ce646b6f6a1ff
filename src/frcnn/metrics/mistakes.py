"""Saying what kind of mistake each wrong detection is, and which objects were missed."""

from typing import NamedTuple

import numpy as np

from frcnn.data.sample import Sample
from frcnn.detections import Detections
from frcnn.metrics.overlap import overlaps
from frcnn.metrics.table import asked

KINDS = {
    "missed": "an object with no detection on it",
    "background": "a detection with no object near it",
    "misplaced": "the right class, with an overlap between 0.1 and 0.5",
    "confused": "a good box with the wrong class",
    "duplicate": "a second detection of one object",
}


class Judgement(NamedTuple):
    kind: str
    """One of KINDS, or "correct"."""
    actual: int
    said: int
    """The object's label and the detection's, or -1 where there is none."""


def judge(sample: Sample, found: Detections) -> list[Judgement]:
    """An image's detections, best first, then its missed objects. Ignored regions give none."""
    found = asked(sample, found)
    table = overlaps(found.boxes, sample.boxes, sample.ignore)
    claimed, noticed = np.zeros_like(sample.ignore), sample.ignore.copy()
    judgements = []
    for overlap, label in zip(table, found.labels.tolist(), strict=True):
        same, real, close = sample.labels == label, ~sample.ignore, overlap >= 0.5
        rules = {
            "correct": same & real & close & ~claimed,
            "ignored": same & ~real & close,
            "duplicate": same & real & close,
            "confused": real & close,
            "misplaced": same & real & (overlap >= 0.1),
        }
        kind = next((kind for kind, fits in rules.items() if fits.any()), "background")
        if kind == "background":
            judgements.append(Judgement(kind, -1, label))
        elif kind != "ignored":
            best = (overlap * rules[kind]).argmax()
            claimed[best] |= kind == "correct"
            noticed[best] = True
            judgements.append(Judgement(kind, int(sample.labels[best]), label))
    return judgements + [
        Judgement("missed", label, -1) for label in sample.labels[~noticed].tolist()
    ]
