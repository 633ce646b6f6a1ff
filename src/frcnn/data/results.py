"""COCO results files: detections under the dataset's own image and category ids."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from frcnn.data.formats.parsing import read_json
from frcnn.data.sample import Sample
from frcnn.detections import Detections
from frcnn.errors import DataError
from frcnn.files import write_text

Id = int | str


class _Result(msgspec.Struct, gc=False):
    image_id: Id
    category_id: Id
    bbox: tuple[float, float, float, float]
    score: float


def to_results(image_id: Id, found: Detections, class_ids: Sequence[Id]) -> list[dict[str, Any]]:
    boxes = found.boxes.astype(float)
    boxes[:, 2:] -= boxes[:, :2]
    rows = zip(found.labels, boxes.round(3).tolist(), found.scores.tolist(), strict=True)
    return [
        {
            "image_id": image_id,
            "category_id": class_ids[label],
            "bbox": box,
            "score": round(score, 6),
        }
        for label, box, score in rows
    ]


def write_results(
    path: Path, images: Iterable[tuple[Id, Detections]], class_ids: Sequence[Id]
) -> None:
    results = [result for id, found in images for result in to_results(id, found, class_ids)]
    write_text(path, msgspec.json.encode(results).decode())


def _places(ids: Iterable[Id]) -> dict[Id, int]:
    """Each id's place, also under its other spelling: the image `000012` answers to 12."""
    exact = {id: place for place, id in enumerate(ids)}
    other = {
        int(id) if isinstance(id, str) and id.isdecimal() else str(id): place
        for id, place in exact.items()
    }
    return other | exact


def read_results(
    path: Path, samples: Sequence[Sample], classes: tuple[str, ...], class_ids: Sequence[Id]
) -> list[Detections]:
    """Each sample's detections. A category may be given by its id or by its name."""
    results = read_json(path, list[_Result])
    if len({sample.id for sample in samples}) < len(samples):
        raise DataError(
            f"Some images share an id, so {path} is ambiguous. Score one split at a time."
        )
    image_of, label_of = _places(s.id for s in samples), _places(classes) | _places(class_ids)
    images = np.array([image_of.get(r.image_id, -1) for r in results], np.int64)
    labels = np.array([label_of.get(r.category_id, -1) for r in results], np.int64)
    scores = np.array([r.score for r in results], np.float32)
    boxes = np.array([r.bbox for r in results], float).reshape(-1, 4)
    faults = {
        "an image_id that is not among the images scored (check --split)": images < 0,
        "a category_id that the dataset does not have": labels < 0,
        "a number that is not finite": ~np.isfinite(scores + boxes.sum(1)),
    }
    for fault, mask in faults.items():
        if mask.any():
            result = results[mask.argmax()]
            ids = f"image {result.image_id!r}, category {result.category_id!r}"
            raise DataError(f"{path}: detection {mask.argmax() + 1} ({ids}) has {fault}.")
    boxes[:, 2:] += boxes[:, :2]
    order = np.lexsort((-scores, images))
    groups = np.split(order, np.searchsorted(images[order], np.arange(1, len(samples))))
    return [
        Detections(
            boxes[rows].astype(np.float32), scores[rows], labels[rows], classes, s.width, s.height
        )
        for s, rows in zip(samples, groups, strict=True)
    ]
