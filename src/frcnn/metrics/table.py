"""Objects and detections as flat tables, grouped by class and image, for both protocols."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from frcnn.data.sample import Sample
from frcnn.detections import Detections

HIT, MISS, IGNORED = 1, 0, -1
"""What a detection is judged to be."""


class Table(NamedTuple):
    """D detections and G objects, each sorted by class and then image; detections also by score."""

    boxes: np.ndarray  # [D, 4]
    scores: np.ndarray  # [D]
    ranks: np.ndarray  # [D], the place within its class and image
    images: np.ndarray  # [D]
    objects: np.ndarray  # [G, 4]
    object_images: np.ndarray  # [G]
    object_labels: np.ndarray  # [G]
    object_areas: np.ndarray  # [G]
    ignore: np.ndarray  # [G]
    groups: np.ndarray  # [groups, 4]: a range of detections, then the range of their objects
    by_score: list[np.ndarray]  # for each class, its detections from best to worst
    counts: np.ndarray  # [classes], the objects that are not ignored


def asked(sample: Sample, found: Detections) -> Detections:
    """Without the classes that the image's dataset never labelled: nobody can judge those."""
    return found[~np.isin(found.labels, sample.unasked)] if sample.unasked else found


def tabulate(samples: Sequence[Sample], found: Sequence[Detections], classes: int) -> Table:
    """`found` holds each sample's detections, labelled with the dataset's classes."""

    def keys(labels: list[np.ndarray]) -> np.ndarray:
        images = np.repeat(np.arange(len(labels)), [len(rows) for rows in labels])
        return np.concatenate(labels) * len(samples) + images

    found = [asked(*pair) for pair in zip(samples, found, strict=True)]
    scores, key = np.concatenate([f.scores for f in found]), keys([f.labels for f in found])
    order = np.lexsort((-scores, key))
    scores, key = scores[order], key[order]
    object_key = keys([sample.labels for sample in samples])
    object_order = np.argsort(object_key, kind="stable")
    object_key = object_key[object_order]
    objects = np.concatenate([sample.boxes for sample in samples]).astype(float)[object_order]
    areas = [box_areas(s.boxes) if s.areas is None else s.areas for s in samples]
    labels = object_key // len(samples)
    ignore = np.concatenate([sample.ignore for sample in samples])[object_order]

    distinct, first, counts = np.unique(key, return_index=True, return_counts=True)
    ranges = [np.searchsorted(object_key, distinct, side) for side in ("left", "right")]
    edges = np.searchsorted(key, np.arange(classes + 1) * len(samples))
    return Table(
        np.concatenate([f.boxes for f in found]).astype(float)[order],
        scores,
        np.arange(len(key)) - np.repeat(first, counts),
        key % len(samples),
        objects,
        object_key % len(samples),
        labels,
        np.concatenate(areas).astype(float)[object_order],
        ignore,
        np.column_stack([first, first + counts, *ranges]),
        [start + np.argsort(-scores[start:end], kind="stable") for start, end in pairwise(edges)],
        np.bincount(labels[~ignore], minlength=classes),
    )


def box_areas(boxes: np.ndarray) -> np.ndarray:
    return (boxes[:, 2] - boxes[:, 0]) * (boxes[:, 3] - boxes[:, 1])


def precision_envelope(verdicts: np.ndarray) -> np.ndarray:
    """For each hit among `verdicts`, best first: the best precision at its recall or beyond."""
    places = np.flatnonzero(verdicts[verdicts != IGNORED]) + 1
    precision = np.arange(1, len(places) + 1) / places
    return np.maximum.accumulate(precision[::-1])[::-1]


def precision_at(envelope: np.ndarray, objects: int, recalls: np.ndarray) -> np.ndarray:
    """The envelope read off at `recalls`: zero where they are never reached."""
    reached = np.arange(1, len(envelope) + 1) / objects
    return np.append(envelope, 0.0)[np.searchsorted(reached, recalls)]
