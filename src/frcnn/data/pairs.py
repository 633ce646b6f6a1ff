"""A program's own dataset of torchvision-style `(image, {"boxes", "labels"})` pairs."""

import hashlib
import os
import threading
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple, Protocol

import numpy as np
from PIL import Image

from frcnn.data.classes import Selection, selection_items
from frcnn.data.dataset import Dataset, assemble
from frcnn.data.images import Found, examine, examine_pixels
from frcnn.data.labels import Entry, Labels, Shape
from frcnn.errors import DataError, ImageError, SettingsError
from frcnn.progress import console, track

_PROBES = 16
_BOX_FORMATS = "XYXY", "XYWH", "CXCYWH"


class Pairs(Protocol):
    def __len__(self) -> int: ...

    def __getitem__(self, index: int, /) -> Any: ...


class _Pair(NamedTuple):
    image: Path | np.ndarray
    boxes: np.ndarray
    labels: np.ndarray
    ignore: np.ndarray

    @property
    def digest(self) -> str:
        image = os.fsencode(self.image) if isinstance(self.image, Path) else self.image.data
        return hashlib.sha1(image, usedforsecurity=False).hexdigest()


def load_pairs(pairs: Pairs, classes: Selection | None) -> Dataset:
    """Check every pair as a label file would be. Pixels are asked for again when needed."""
    source = Path("pairs" if isinstance(pairs, list | tuple) else type(pairs).__name__)
    if classes is None:
        raise SettingsError(
            "Pairs need classes=[...] to name their labels: label k is classes[k - 1]."
        )
    names = selection_items(classes)
    if len(set(names)) < len(names):
        raise SettingsError(f"classes={names} names a class twice. Give each label its own name.")
    if names[0].lower() in ("__background__", "background") and len(names) > 1:
        raise SettingsError(
            f"Leave {names[0]!r} out of classes: label 0 has no name, and label 1 is classes[0]."
        )
    if not len(pairs):
        raise DataError(f"{source} holds no pairs.")
    labels, reader = Labels(unit="box"), _Reader(pairs, source)
    for name in names:
        labels.label(name)
    found: list[Found | None] = []
    for index in track(range(len(pairs)), "Checking images"):
        pair, place = reader.read(index), reader.place(index)
        _check_labels(pair.labels, names, place)
        rows = zip(pair.labels.tolist(), pair.boxes.tolist(), pair.ignore.tolist(), strict=True)
        shapes = [Shape(n, names[int(k) - 1], *rest) for n, (k, *rest) in enumerate(rows)]
        labels.add(Entry(place, "", ["train"], id=index, pairing="embedded"), shapes)
        try:
            found.append(reader.examine(index, pair))
        except ImageError as error:
            labels.leave_out(place, str(error), "unreadable image")
            found.append(None)
    return assemble(source, "pairs", labels, found)


class _Reader:
    """Asks for one pair at a time, since a dataset need not be safe for threads."""

    def __init__(self, pairs: Pairs, source: Path) -> None:
        self._pairs, self._source, self._lock = pairs, source, threading.Lock()
        self._views: TemporaryDirectory[str] | None = None
        probes = (n * len(pairs) // _PROBES for n in range(_PROBES))
        if any(self.read(index).digest != self.read(index).digest for index in probes):
            console.print(f"{source} has random transforms, so one view of each image is kept.")
            self._views = TemporaryDirectory(prefix="frcnn-pairs-")

    def place(self, index: int) -> Path:
        return Path(f"{self._source}[{index}]")

    def read(self, index: int) -> _Pair:
        with self._lock:
            return _as_pair(self._pairs[index], self.place(index))

    def examine(self, index: int, pair: _Pair) -> Found:
        if isinstance(pair.image, Path):
            return Found.of(pair.image, examine(pair.image))
        found = Found.of(self.place(index), examine_pixels(pair.image, pair.digest))
        found.fetch = partial(self._pixels, index, found.digest)
        if self._views:
            np.save(Path(self._views.name, f"{index}.npy"), pair.image)
        return found

    def _pixels(self, index: int, digest: str) -> np.ndarray:
        if self._views:
            return np.load(Path(self._views.name, f"{index}.npy"))
        pair = self.read(index)
        if isinstance(pair.image, Path) or pair.digest != digest:
            raise DataError(
                f"{self.place(index)} now gives another image than the one that its boxes came "
                "with. Leave out random transforms: training augments by itself."
            )
        return pair.image


def _as_pair(item: Any, place: Path) -> _Pair:
    if not (isinstance(item, Sequence) and len(item) == 2 and isinstance(item[1], Mapping)):
        raise DataError(f'{place} is not a pair of an image and {{"boxes": ..., "labels": ...}}.')
    image, target = item
    # torchvision's wrappers give only an id for an image with no objects.
    if not {"boxes", "labels"} <= set(target) and set(target) - {"image_id"}:
        raise DataError(f'{place} needs "boxes" and "labels", and has {list(target)}.')
    try:
        boxes = _numpy(target.get("boxes", ())).astype(float)
        labels = _numpy(target.get("labels", ())).astype(float).ravel()
        ignore = _numpy(target.get("iscrowd", np.zeros(len(labels)))).astype(float).ravel() != 0
    except (TypeError, ValueError) as error:
        raise DataError(f"{place}: boxes and labels must be numbers ({error}).") from error
    if (boxes.size and boxes.shape != (len(labels), 4)) or not (
        boxes.size == 4 * len(labels) == 4 * len(ignore)
    ):
        raise DataError(
            f"{place} has boxes of shape {list(boxes.shape)}, {len(labels)} labels and "
            f"{len(ignore)} iscrowd flags. They must be [N, 4], N and N."
        )
    corners = _corners(boxes.reshape(-1, 4), target.get("boxes"), place)
    return _Pair(_as_image(image, place), corners, labels, ignore)


def _numpy(values: Any) -> np.ndarray:
    return values.numpy(force=True) if hasattr(values, "detach") else np.asarray(values)


def _corners(boxes: np.ndarray, given: Any, place: Path) -> np.ndarray:
    """torchvision's `BoundingBoxes` say which form they have."""
    form = getattr(getattr(given, "format", None), "name", "XYXY")
    if form not in _BOX_FORMATS:
        raise DataError(f"{place} has {form} boxes. Use one of {', '.join(_BOX_FORMATS)}.")
    if form == "CXCYWH":
        boxes[:, :2] -= boxes[:, 2:] / 2
    if form != "XYXY":
        boxes[:, 2:] += boxes[:, :2]
    return boxes


def _as_image(image: Any, place: Path) -> Path | np.ndarray:
    if isinstance(image, str | os.PathLike):
        return Path(image)
    if isinstance(image, Image.Image):  # its boxes are on these pixels, whatever its EXIF says
        plain = image.mode in ("RGB", "RGBA", "L", "F") or image.mode.startswith("I")
        return np.ascontiguousarray(image if plain else image.convert("RGB"))
    if not isinstance(image, np.ndarray) and not hasattr(image, "detach"):
        raise DataError(
            f"{place}: its image is a {type(image).__name__}, not a path, PIL image, "
            "HWC array or CHW tensor."
        )
    pixels = _numpy(image)
    if hasattr(image, "detach") and pixels.ndim == 3 and len(pixels) <= 4:
        pixels = pixels.transpose(1, 2, 0)
    if pixels.dtype.kind == "f" and pixels.size:
        low, high = pixels.min(), pixels.max()
        if -10 < low < -0.25 and high < 10:
            raise DataError(
                f"{place}: its image has values from {low:.2f} to {high:.2f}, as if normalised. "
                "Leave out Normalize: the model does that itself."
            )
        if low >= -0.25 and high <= 1.25:  # resizing overshoots a little
            pixels = (pixels * 255).round().clip(0, 255).astype(np.uint8)
    return np.ascontiguousarray(pixels)


def _check_labels(labels: np.ndarray, names: Sequence[str], place: Path) -> None:
    if (labels == 0).any():
        raise DataError(
            f"{place} has the label 0, which is torchvision's background. Label k is "
            "classes[k - 1], so add 1 to labels that count from 0."
        )
    if len(strays := labels[~np.isin(labels, np.arange(1, len(names) + 1))]):
        raise DataError(
            f"{place} has the label {strays[0]:g}, but classes= names only 1 to {len(names)}."
        )
