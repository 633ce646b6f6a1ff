"""Turning the objects as written into usable boxes, and naming each one that is not."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from frcnn.data.images import Found
from frcnn.data.labels import OBJECT, Labels

_SILENT_OVERSHOOT = 1.001  # pixels; tools disagree by one on where an image starts
_LEAST_INSIDE = 0.5
_MIXER = np.uint64(0x9E3779B97F4A7C15)


def clean_objects(labels: Labels, images: Sequence[Found | None]) -> tuple[np.ndarray, ...]:
    """The usable objects' entries, clipped boxes, labels, two flags and areas, by entry."""
    chunks = labels.objects or [np.zeros(0, OBJECT)]
    objects = chunks[0] if len(chunks) == 1 else np.concatenate(chunks)
    frames = np.array(
        [(*image.scale, image.width, image.height) if image else (0, 0, 0, 0) for image in images]
    ).reshape(-1, 4)
    owners = objects["entry"].astype(np.intp)
    scale_x, scale_y, width, height = frames.T.astype(np.float32).take(owners, 1)
    relative = np.array([entry.relative for entry in labels.entries], bool)[owners]

    with np.errstate(all="ignore"):
        x1, y1, x2, y2 = objects["box"].T.astype(np.float32, order="C")
        as_pixels = relative & (np.maximum(x2, y2) > 2)
        left, top, right, bottom = x1 * scale_x, y1 * scale_y, x2 * scale_x, y2 * scale_y
        overshoot = np.maximum.reduce([-left, -top, right - width, bottom - height])
        area = (right - left) * (bottom - top)
        boxes = np.empty((len(objects), 4), np.float32)
        for column, edge in enumerate((left, top, right, bottom)):
            boxes[:, column] = edge.clip(0, height if column % 2 else width)
        inside = (boxes[:, 2] - boxes[:, 0]) * (boxes[:, 3] - boxes[:, 1])
        faults = {
            "has a missing or non-finite coordinate": ~np.isfinite(x1 + y1 + x2 + y2),
            "is inverted: a minimum lies beyond its maximum": (x2 < x1) | (y2 < y1),
            "has zero size": (x2 == x1) | (y2 == y1),
            "looks like fractions of the image, where pixels belong": (
                ~relative & (np.maximum(x2, y2) <= 1) & (np.maximum(width, height) > 2)
            ),
            "looks like pixels, where fractions of the image belong": as_pixels,
            "lies mostly outside its image": ~(inside >= _LEAST_INSIDE * area) | (inside <= 0),
        }

    names = list(labels.classes)

    def describe(index: int, fault: str) -> tuple[Path, str]:
        entry, item = labels.entries[owners[index]], objects[index]
        corners = ", ".join(f"{edge:g}" for edge in item["box"])
        owner = f" of {entry.image}" if entry.pairing == "name" else ""
        name = "ignored region" if item["classless"] else names[item["label"]]
        box = f"{labels.unit} {item['number']}{owner} ({name} at {corners})"
        return entry.source, f"{box} {fault}"

    files = [image.file if image else None for image in images]
    usable = (width > 0) & bool(names)
    for fault, mask in faults.items():
        for index in np.flatnonzero(mask & usable).tolist():
            labels.drop_object(*describe(index, f"{fault}; dropped"), files[owners[index]])
        usable &= ~mask
    for index in np.flatnonzero(usable & (overshoot > _SILENT_OVERSHOOT)).tolist():
        fault = f"reaches {overshoot[index]:.0f} px outside its image; clipped"
        labels.report(*describe(index, fault), "clipped box", files[owners[index]])

    kept = np.flatnonzero(usable)
    kept = np.sort(owners[kept] << 32 | kept) & 0xFFFFFFFF  # a stable sort, several times faster
    for index, copies in _repeats(objects, boxes, kept):
        fault = f"is there {copies} times; remove the copies, which no detector can match"
        labels.report(*describe(index, fault), "repeated box", files[owners[index]])
    stated = objects["area"] * scale_x * scale_y
    columns = (
        objects["label"].astype(np.int64),
        objects["ignore"],
        objects["classless"],
        np.where(stated > 0, stated, inside),
    )
    return tuple(column.take(kept, 0) for column in (owners, boxes, *columns))


def _repeats(objects: np.ndarray, boxes: np.ndarray, kept: np.ndarray) -> Iterator[tuple[int, int]]:
    """The first of each set of identical objects in one image, and how many there are."""
    halves = boxes.view(np.uint64)
    owners = objects["entry"].astype(np.uint64) << 32 | objects["label"].astype(np.uint64)
    hashes = ((halves[:, 0] * _MIXER ^ halves[:, 1]) * _MIXER ^ owners * _MIXER)[kept]
    ordered = np.sort(hashes)
    twice = ordered[1:][ordered[1:] == ordered[:-1]]
    copies = defaultdict(list)
    for index in (
        kept[np.isin(hashes, twice) & ~objects["ignore"][kept]].tolist() if len(twice) else ()
    ):
        copies[owners[index], boxes[index].tobytes()].append(index)
    return ((same[0], len(same)) for same in copies.values() if len(same) > 1)
