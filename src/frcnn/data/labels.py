"""What label files say, before anything is checked against the images."""

import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, NamedTuple

import msgspec
import numpy as np

from frcnn.errors import DataError
from frcnn.media.image import MAX_PIXELS

OBJECT = np.dtype(
    [
        ("entry", "i4"),
        ("number", "i4"),  # its place in the label file, for messages
        ("label", "i4"),
        ("box", "f8", 4),
        ("area", "f4"),  # NaN unless the file states one
        ("score", "f4"),  # likewise
        ("ignore", "?"),
        ("classless", "?"),  # an ignored region that holds for every class
    ],
    align=True,
)
MAX_CLASSES = 10_000


Kind = Literal[
    "bad labels",
    "missing image",
    "unreadable image",
    "image size",
    "orientation",
    "bad box",
    "clipped box",
    "repeated box",
    "skipped shape",
    "class name",
    "duplicate image",
    "split",
    "not labelled",
    "skipped file",
]


@dataclass(frozen=True)
class Problem:
    """It unpacks as `file, message`."""

    file: Path
    message: str
    kind: Kind
    image: Path | None = None
    """The `path` of the sample that it concerns, if it concerns one."""

    def __iter__(self) -> Iterator[Any]:
        return iter((self.file, self.message))


class Shape(NamedTuple):
    number: int
    name: str | None
    """None for a region in which no class counts."""
    box: Sequence[float]
    ignore: bool = False
    score: float | None = None


class Entry(msgspec.Struct, gc=False):
    """One image, as a label file describes it."""

    source: Path
    image: str
    """Its name or path as written. It may be from another computer, or empty."""
    splits: Sequence[str]
    width: float = 0
    height: float = 0
    id: int | str | None = None
    pairing: Literal["name", "stem", "embedded"] = "name"
    """Whether the image goes by `image`, shares the label file's stem, or is inside that file."""
    relative: bool = False
    """Whether its boxes are fractions of the image."""
    shown_upright: bool = False
    """Whether its tool is known to draw on the turned photo, whatever size it records."""
    incomplete: bool = False
    """Whether its reader passed over an object, so that it cannot count as having none."""

    @property
    def states_size(self) -> bool:
        return self.width >= 1 and self.height >= 1 and self.width * self.height <= MAX_PIXELS


@dataclass
class Labels:
    """What a reader fills in."""

    entries: list[Entry] = field(default_factory=list)
    objects: list[np.ndarray] = field(default_factory=list)
    classes: dict[str, int] = field(default_factory=dict)
    category_ids: dict[str, dict[int, int | str]] = field(default_factory=dict)
    """For each split of a COCO dataset, each label's category id."""
    problems: list[Problem] = field(default_factory=list)
    lost_images: list[Problem] = field(default_factory=list)
    lost_objects: list[Problem] = field(default_factory=list)
    """These two hold the problems that each cost an image or an object."""
    unit: str = "object"
    """What an object's number counts."""
    _declared: int | None = None

    def label(self, name: str) -> int:
        """The class's index. It is entered if it is new."""
        name = unicodedata.normalize("NFC", name)
        if name not in self.classes and len(self.classes) == MAX_CLASSES:
            raise DataError(f"The labels name over {MAX_CLASSES:,} classes, which is the limit.")
        return self.classes.setdefault(name, len(self.classes))

    def add(self, entry: Entry, shapes: Iterable[Shape]) -> None:
        if self._declared is None:
            self._declared = len(self.classes)
        rows = [
            (
                len(self.entries),
                shape.number,
                0 if shape.name is None else self.label(shape.name),
                shape.box,
                np.nan,
                np.nan if shape.score is None else shape.score,
                shape.ignore or shape.name is None,
                shape.name is None,
            )
            for shape in shapes
        ]
        self.objects.append(np.array(rows, OBJECT))
        self.entries.append(entry)

    def sort_classes(self) -> None:
        """Put the classes that no list declared in order, after those that one did."""
        names, declared = list(self.classes), self._declared
        if declared is not None and names:
            names[declared:] = sorted(
                names[declared:], key=lambda n: n.zfill(9) if n.isdigit() else n
            )
            places = {name: place for place, name in enumerate(names)}
            moved = np.array([places[name] for name in self.classes], np.int32)
            for chunk in self.objects:
                chunk["label"] = moved[chunk["label"]]
            self.classes = places

    def class_counts(self) -> np.ndarray:
        """How many objects of each class are written, usable or not."""
        used = [chunk["label"][~chunk["classless"]] for chunk in self.objects]
        return np.bincount(np.concatenate([np.zeros(0, int), *used]), minlength=len(self.classes))

    def skip_shape(self, entry: Entry, message: str) -> None:
        entry.incomplete = True
        self.report(entry.source, f"{message}; skipped", "skipped shape")

    def drop_shape(self, entry: Entry, message: str) -> None:
        entry.incomplete = True
        self.drop_object(entry.source, f"{message}; dropped")

    def report(self, file: Path, message: str, kind: Kind, image: str | Path | None = None) -> None:
        self.problems.append(Problem(file, message, kind, Path(image) if image else None))

    def leave_out(
        self, file: Path, message: str, kind: Kind = "bad labels", image: str | Path | None = None
    ) -> None:
        self.report(file, message, kind, image)
        self.lost_images.append(self.problems[-1])

    def drop_object(self, file: Path, message: str, image: str | Path | None = None) -> None:
        self.report(file, message, "bad box", image)
        self.lost_objects.append(self.problems[-1])

    def read_each(self, files: Iterable[Path], read: Callable[[Path], None]) -> None:
        """Read files that label one image each. A bad one costs only its own image."""
        for file in files:
            try:
                read(file)
            except DataError as error:
                self.leave_out(file, str(error).removeprefix(f"{file}: "))


def enclosing_box(
    points: Sequence[Sequence[float]], degrees: float = 0, pivot: Sequence[float] = (0, 0)
) -> list[float]:
    """The upright box around `points`, once they are turned clockwise about `pivot`."""
    xy = np.array(points, float).reshape(-1, 2)
    if not len(xy) or not np.isfinite([*xy.flat, degrees]).all():
        return [np.nan] * 4
    if degrees:
        cos, sin = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
        xy = (xy - pivot) @ np.array([[cos, sin], [-sin, cos]]) + pivot
    return [*xy.min(0).tolist(), *xy.max(0).tolist()]


def turned_box(
    box: Sequence[float], degrees: float, pivot: Sequence[float] | None = None
) -> Sequence[float]:
    """The upright box around `box` turned about `pivot`, by default its centre."""
    x1, y1, x2, y2 = box
    corners = [(x1, y1), (x2, y1), (x2, y2), (x1, y2)]
    pivot = pivot or ((x1 + x2) / 2, (y1 + y2) / 2)
    return enclosing_box(corners, degrees, pivot) if degrees else box


def ellipse_box(x: float, y: float, rx: float, ry: float, degrees: float) -> list[float]:
    """The upright box around an ellipse that is turned about its centre."""
    cos, sin = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    across, down = np.hypot(rx * cos, ry * sin), np.hypot(rx * sin, ry * cos)
    return [x - across, y - down, x + across, y + down]
