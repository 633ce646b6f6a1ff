"""Proposal files: JSON Lines with a `source` and its `boxes`, best first, for each image."""

import os
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

import msgspec
import numpy as np
from numpy.typing import ArrayLike, NDArray

from frcnn.data.formats.parsing import read_text
from frcnn.data.tree import fold, image_stem, path_parts, shared_ending
from frcnn.errors import DataError
from frcnn.files import atomic_path

MAX_PROPOSALS = 100_000


class _Line(msgspec.Struct):
    source: str
    boxes: list[tuple[float, float, float, float]]


def checked_boxes(boxes: ArrayLike, owner: str) -> NDArray[np.float32]:
    try:
        array = np.asarray(boxes, np.float32)
        array = array if array.size else array.reshape(0, 4)
    except (TypeError, ValueError):
        array = np.zeros(0, np.float32)
    if array.ndim != 2 or array.shape[1] != 4 or len(array) > MAX_PROPOSALS:
        raise DataError(f"{owner} must be at most {MAX_PROPOSALS:,} rows of x1, y1, x2, y2.")
    bad = ~np.isfinite(array).all(1) | (array[:, 2:] <= array[:, :2]).any(1)
    if bad.any():
        raise DataError(
            f"{owner} hold a box that is not x1, y1, x2, y2 with an area: "
            f"number {bad.argmax() + 1}, {array[bad.argmax()].tolist()}."
        )
    return array


class ProposalFile:
    """An image's line is the one with its name. Folders count only to tell namesakes apart."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path)
        self._lines: defaultdict[str, list[tuple[str, NDArray[np.float32]]]] = defaultdict(list)
        for number, text in enumerate(read_text(self.path).splitlines(), 1):
            if not text.strip():
                continue
            try:
                line = msgspec.json.decode(text, type=_Line)
            except (msgspec.DecodeError, RecursionError) as error:
                raise DataError(f"{path}: line {number}: {error}.") from error
            boxes = checked_boxes(
                line.boxes, f"{path}: line {number}: the proposals of {line.source}"
            )
            # An image inside a LabelMe file goes by that file's name.
            name = ["", *path_parts(line.source)][-1].removesuffix(".json")
            self._lines[image_stem(name)].append((line.source, boxes))

    def require_known(self, images: Iterable[Path]) -> None:
        """Refuse lines for images that are neither among `images` nor on the disk."""
        for stem in sorted(self._lines.keys() - {fold(image.stem) for image in images}):
            for source, _ in self._lines[stem]:
                if not os.path.isfile(source):  # noqa: PTH113 (Path would raise on a wild name)
                    raise DataError(f"{self.path} has proposals for {source!r}, an unknown image.")

    def boxes_for(self, image: Path) -> NDArray[np.float32]:
        lines = self._lines.get(fold(image.stem), [])
        if not lines:
            raise DataError(f"{self.path} has no proposals for {image}. Add a line for it.")
        likeness = [
            shared_ending(path_parts(source), path_parts(image.absolute())) for source, _ in lines
        ]
        if likeness.count(max(likeness)) > 1:
            raise DataError(f"{self.path} has several lines that could mean {image}. Keep one.")
        return lines[likeness.index(max(likeness))][1]


def write_proposals(path: Path, proposals: Iterable[tuple[Path, np.ndarray]]) -> None:
    with atomic_path(path) as scratch, scratch.open("wb") as file:
        for source, boxes in proposals:
            rounded = boxes.astype(float).round(2)
            rounded = rounded[(rounded[:, 2:] > rounded[:, :2]).all(1)]
            file.write(msgspec.json.encode(_Line(str(source), rounded.tolist())) + b"\n")
