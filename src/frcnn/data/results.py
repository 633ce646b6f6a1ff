"""Saved detections: COCO results under the dataset's own ids, or labels that have scores."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from frcnn.data.classes import join_classes
from frcnn.data.endings import Endings
from frcnn.data.formats import saved_detections
from frcnn.data.formats.parsing import glimpse, read_json
from frcnn.data.formats.registry import read_labels
from frcnn.data.labels import OBJECT
from frcnn.data.sample import Sample
from frcnn.data.split_names import split_named
from frcnn.data.tree import CONTAINERS, Tree, image_stem, path_parts
from frcnn.detections import Detections
from frcnn.errors import DataError
from frcnn.files import write_text
from frcnn.progress import console

Id = int | str


class _Result(msgspec.Struct, gc=False):
    image_id: Id
    category_id: Id
    bbox: tuple[float, float, float, float]
    score: float


def to_results(
    image_id: Id, found: Detections, class_ids: Sequence[Id], file_name: str | None = None
) -> list[dict[str, Any]]:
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
        | ({"file_name": file_name, "category_name": found.classes[label]} if file_name else {})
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
    path: Path,
    samples: Sequence[Sample],
    classes: tuple[str, ...],
    class_ids: Sequence[Id],
    split: str = "all",
) -> list[Detections]:
    """Each sample's detections, from COCO results or from whatever else `detect` saves."""
    if not path.exists():
        raise DataError(f"{path} does not exist. Name a file of detections.")
    is_list = path.is_file() and path.suffix.lower() not in (".csv", ".tsv", ".jsonl")
    if is_list and not saved_detections.recognises(path, glimpse(path)):
        results = read_json(path, list[_Result])
        boxes = np.array([r.bbox for r in results], float).reshape(-1, 4)
        boxes[:, 2:] += boxes[:, :2]
        scores = np.array([r.score for r in results], np.float32)
        images, labels = _by_ids(path, results, samples, classes, class_ids)
    else:
        files, names, objects = _scored_labels(path)
        boxes, scores = objects["box"], objects["score"]
        images = _by_names(path, files, samples, split)[objects["entry"]]
        labels = join_classes(names, classes)[objects["label"]]
        if len(labels) and labels.max() < 0:
            raise DataError(
                f"{path} has {', '.join(names[:5])}, but none of the dataset's classes."
            )
    if 2 * (covered := np.count_nonzero(np.bincount(images + 1)[1:])) < len(samples):
        console.print(
            f"{path} has detections in only {covered:,} of the {len(samples):,} images scored. "
            "If it is for one split, name that with --split."
        )
    return _for_each(path, samples, classes, images, labels, boxes, scores)


def _scored_labels(path: Path) -> tuple[list[str], list[str], np.ndarray]:
    """The names of the images and of the classes, and the objects that refer to them."""
    _, labels = read_labels(Tree(path))
    if labels.lost_images:
        raise DataError("{}: {}".format(*labels.lost_images[0]))
    objects = np.concatenate([np.zeros(0, OBJECT), *labels.objects])
    if np.isnan(objects["score"]).any() or any(entry.relative for entry in labels.entries):
        raise DataError(
            f"{path} does not hold scored boxes in pixels. Save them as coco, csv, jsonl or voc."
        )
    files = [
        entry.image
        if entry.pairing == "name"
        else str(entry.source.relative_to(path).with_suffix(".jpg"))
        for entry in labels.entries
    ]
    return files, list(labels.classes), objects


def _by_ids(
    path: Path,
    results: list[_Result],
    samples: Sequence[Sample],
    classes: tuple[str, ...],
    class_ids: Sequence[Id],
) -> tuple[np.ndarray, np.ndarray]:
    """Each result's sample and label. A category may be given by its id or by its name."""
    if len({sample.id for sample in samples}) < len(samples):
        raise DataError(
            f"Some images share an id, so {path} is ambiguous. Score one split at a time."
        )
    image_of, label_of = _places(s.id for s in samples), _places(classes) | _places(class_ids)
    images = np.array([image_of.get(r.image_id, -1) for r in results], np.int64)
    labels = np.array([label_of.get(r.category_id, -1) for r in results], np.int64)
    faults = {
        "an image_id that is not among the images scored (check --split)": images < 0,
        "a category_id that the dataset does not have": labels < 0,
    }
    for fault, mask in faults.items():
        if mask.any():
            result = results[mask.argmax()]
            ids = f"image {result.image_id!r}, category {result.category_id!r}"
            raise DataError(f"{path}: detection {mask.argmax() + 1} ({ids}) has {fault}.")
    return images, labels


def _by_names(
    path: Path, files: Sequence[str], samples: Sequence[Sample], split: str
) -> np.ndarray:
    """The sample that each file means, or -1, by how their paths end."""
    named: Endings[int] = Endings()
    folders: Endings[None] = Endings()
    for index, parts in enumerate(map(_comparable, files)):
        named.add(parts, index)
        folders.add(parts[:-1], None)
    claims = [[split_named(folder) for folder in path_parts(file)[:-1]] for file in files]
    splits = [next(filter(None, reversed(each)), None) for each in claims]
    has_own = split in splits
    places = np.full(len(files), -1, np.int64)
    for place, sample in enumerate(samples):
        parts = _comparable(sample.file)
        shared, close = named.closest(parts)
        if shared == len(parts) and has_own:  # the labels give too little of its path to tell
            close = [n for n in close if splits[n] == split]
        if not close or shared <= folders.closest(parts[:-1])[0]:
            continue  # nothing was found in it; any match is a namesake from another folder
        if len(close) > 1 or places[close[0]] >= 0:
            raise DataError(
                f"{path}: {files[close[0]]} and {sample.file} have namesakes that their folders "
                "do not tell apart. Run detect on the dataset's whole folder."
            )
        places[close[0]] = place
    if len(files) and places.max() < 0:
        raise DataError(f"{path} names none of the images scored (check --split): {files[0]}.")
    if others := int((places < 0).sum()):
        console.print(f"{others:,} of the images in {path} are not among those scored.")
    return places


def _comparable(file: str | Path) -> list[str]:
    *folders, name = path_parts(file) or [""]
    return [*(folder for folder in folders if folder not in CONTAINERS), image_stem(name)]


def _for_each(
    path: Path,
    samples: Sequence[Sample],
    classes: tuple[str, ...],
    images: np.ndarray,
    labels: np.ndarray,
    boxes: np.ndarray,
    scores: np.ndarray,
) -> list[Detections]:
    """Share the detections out, best first. Those with an image or a label of -1 are left out."""
    if (broken := ~np.isfinite(scores + boxes.sum(1))).any():
        raise DataError(f"{path}: detection {broken.argmax() + 1} has a number that is not finite.")
    order = np.lexsort((-scores, images))
    order = order[(np.minimum(images, labels) >= 0)[order]]
    groups = np.split(order, np.searchsorted(images[order], np.arange(1, len(samples))))
    return [
        Detections(
            boxes[rows].astype(np.float32), scores[rows], labels[rows], classes, s.width, s.height
        )
        for s, rows in zip(samples, groups, strict=True)
    ]
