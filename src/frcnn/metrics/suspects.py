"""Ranking the labels that a model disagrees with.

A model that trained on a wrong label has half learnt it, and seldom contradicts it with a high
score. So a label is judged by how the model's classes compare on it, however low they all are.
"""

from collections.abc import Collection, Iterator, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from frcnn.data.sample import Sample
from frcnn.detections import Detections
from frcnn.metrics.overlap import iou, overlaps
from frcnn.metrics.table import asked, box_areas

Kind = Literal["missing", "wrong class", "loose", "spurious"]
Box = tuple[float, ...]

KINDS: dict[Kind, str] = {
    "missing": "an object that has no box",
    "wrong class": "a box that the model takes for another class",
    "loose": "a box that fits its object badly",
    "spurious": "a box in which the model sees nothing",
}
_LOWEST = 0.03
_LEAST_TRUST = 0.3
_STEEPNESS = 2.5  # most detections of a middling score that no label matches are the model's error


class Suspect(NamedTuple):
    sample: Sample
    kind: Kind
    name: str
    box: Box
    """The label's class and box or, where the label is missing, the model's."""
    score: float
    """Between 0 and 1: the higher, the likelier a mistake."""
    better_name: str | None = None
    better_box: Box | None = None
    """What the model would put in the place of a wrong class, or of a loose box."""

    def to_dict(self) -> dict[str, Any]:
        return {
            "file": str(self.sample.file),
            "kind": self.kind,
            "name": self.name,
            "box": [round(edge, 2) for edge in self.box],
            "score": round(self.score, 4),
        }


class Verdicts(NamedTuple):
    """The model's scores [G] on an image's labels."""

    own: np.ndarray
    rival: np.ndarray
    rival_label: np.ndarray
    """The best of the other classes."""


def verdicts(sample: Sample, found: Detections) -> Verdicts:
    """Each detection speaks for the label that it overlaps most."""
    scores = _class_scores(found, _best_only(iou(found.boxes, sample.boxes), 1))
    rows = np.arange(len(scores))
    own, scores[rows, sample.labels] = scores[rows, sample.labels], 0
    return Verdicts(own, scores.max(1), scores.argmax(1))


def rank_suspects(
    samples: Sequence[Sample],
    found: Sequence[Detections],
    judged: Sequence[Verdicts],
    known: Collection[int],
    splits: Sequence[str],
) -> list[Suspect]:
    """Every suspect, likeliest first. Only labels of the `known` classes can be one.

    `splits` names each sample's split.
    """
    usual = _usual_scores(samples, judged)
    suspects: list[Suspect] = []
    for sample, every, verdict, expected in zip(samples, found, judged, usual, strict=True):
        every = asked(sample, every)
        distinct = every[np.triu(iou(every.boxes, every.boxes), 1).max(0, initial=0) < 0.5]
        sureness = _class_scores(every, iou(every.boxes, distinct.boxes)).sum(1).clip(max=1)
        fair = ~sample.ignore & np.isin(sample.labels, list(known))
        fits = _fits(sample, distinct)
        suspects += _missing(sample, distinct, sureness * ~fits.any(1))
        suspects += _mistaken(sample, distinct, fits, verdict, expected, fair)
    trust = dict(zip(samples, _trust(judged, splits), strict=True))
    weighed = (s._replace(score=s.score * trust[s.sample]) for s in suspects)
    return sorted(weighed, key=lambda suspect: -suspect.score)


def _trust(judged: Sequence[Verdicts], splits: Sequence[str]) -> list[float]:
    """For each image. On a split that it knows less well, more of a model's doubts are its own."""
    names, places = np.unique(splits, return_inverse=True)
    each = np.repeat(places, [len(verdict.own) for verdict in judged])
    totals = np.bincount(each, np.concatenate([verdict.own for verdict in judged]), len(names))
    means = totals / np.bincount(each, minlength=len(names)).clip(1) + 1e-6
    return np.square(means / means.max()).clip(_LEAST_TRUST)[places].tolist()


def _class_scores(found: Detections, overlap: np.ndarray) -> np.ndarray:
    """[G, K]: each class's best score on each box, given the detections' `overlap` [N, G]."""
    scores = np.zeros((len(found.classes), overlap.shape[1]))
    np.maximum.at(scores, found.labels, found.scores[:, None] * _ramp(overlap, 0.2, 0.7))
    return scores.T


def _usual_scores(samples: Sequence[Sample], judged: Sequence[Verdicts]) -> list[np.ndarray]:
    """For each label, the mean score of the smaller ones of its class: small objects are hard."""
    labels = np.concatenate([sample.labels for sample in samples])
    shares = np.concatenate([box_areas(s.boxes) / (s.width * s.height) for s in samples])
    own = np.concatenate([verdict.own for verdict in judged])
    order, usual = np.lexsort((shares, labels)), np.zeros(len(own))
    for rows in np.split(order, np.flatnonzero(np.diff(labels[order])) + 1) if len(own) else ():
        before = np.append(own[rows].mean(), own[rows[:-1]])
        usual[rows] = before.cumsum() / np.arange(1, len(rows) + 1)
    return np.split(usual, np.cumsum([len(sample.labels) for sample in samples])[:-1])


def _fits(sample: Sample, found: Detections) -> np.ndarray:
    """[N, G]: each label's overlap with the detection of its class that stands for it, else 0."""
    overlap = _best_only(iou(found.boxes, sample.boxes), 1)
    return _best_only(overlap * (overlap > 0.15) * (found.labels[:, None] == sample.labels), 0)


def _best_only(overlap: np.ndarray, axis: int) -> np.ndarray:
    return overlap * (overlap == overlap.max(axis, keepdims=True, initial=0))


def _missing(sample: Sample, found: Detections, sureness: np.ndarray) -> Iterator[Suspect]:
    boxes, objects = found.boxes, sample.boxes
    free = overlaps(boxes, objects, sample.ignore).max(1, initial=0) < 0.5
    # A part of a labelled object, a group of them, and what the frame cuts are often left out.
    inside, around = overlaps(boxes, objects, True), overlaps(objects, boxes, True).T
    shared = np.maximum(inside, around).max(1, initial=0)
    size = np.array([sample.width, sample.height])
    cut = (np.hstack([boxes[:, :2], size - boxes[:, 2:]]) / np.tile(size, 2)).min(1) < 0.005
    scores = free * sureness**_STEEPNESS * np.exp(-2.5 * shared**2 - 0.8 * cut)
    for row in np.flatnonzero(scores > _LOWEST):
        name, box = found.classes[found.labels[row]], tuple(boxes[row].tolist())
        yield Suspect(sample, "missing", name, box, float(scores[row]))


def _mistaken(
    sample: Sample,
    found: Detections,
    fits: np.ndarray,
    verdict: Verdicts,
    usual: np.ndarray,
    fair: np.ndarray,
) -> Iterator[Suspect]:
    """At most one suspect for each label: its likeliest kind."""
    own, rival, rival_label = verdict
    fit, sure = fits.max(0, initial=0), (found.scores[:, None] * (fits > 0)).max(0, initial=0)
    seen = np.max([own, rival, sure], 0)
    chances: dict[Kind, np.ndarray] = {
        "wrong class": _ramp(rival / (rival + own + 0.01), 0.25, 1) ** 1.5,
        "loose": (sure * usual) ** (_STEEPNESS / 2) * _ramp(fit, 0.7, 0.35),
        "spurious": usual**_STEEPNESS * _ramp(seen / (usual + 1e-6), 0.3, 0),
    }
    scores = np.stack(list(chances.values())) * fair
    for row in np.flatnonzero(scores.max(0) > _LOWEST):
        kind = list(chances)[scores[:, row].argmax()]
        yield Suspect(
            sample,
            kind,
            found.classes[sample.labels[row]],
            tuple(sample.boxes[row].tolist()),
            float(scores[:, row].max()),
            found.classes[rival_label[row]] if kind == "wrong class" else None,
            tuple(found.boxes[fits[:, row].argmax()].tolist()) if kind == "loose" else None,
        )


def _ramp(values: np.ndarray, zero: float, one: float) -> np.ndarray:
    return ((values - zero) / (one - zero)).clip(0, 1)
