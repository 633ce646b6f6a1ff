"""What a detector found in one image."""

from collections import Counter
from dataclasses import dataclass, replace
from html import escape
from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import NDArray

from frcnn.errors import FrcnnError

if TYPE_CHECKING:
    import pandas
    import supervision

_CORNERS = "xmin", "ymin", "xmax", "ymax"
_ROWS_SHOWN = 30


@dataclass(frozen=True, eq=False)
class Detections:
    """One image's objects, best first. Index it like an array: `found[found.scores > 0.8]`."""

    boxes: NDArray[np.float32]
    """[N, 4] as x1, y1, x2, y2, in the pixels of the original, upright image."""
    scores: NDArray[np.float32]
    """[N], between 0 and 1."""
    labels: NDArray[np.int64]
    """[N], indices into `classes`."""
    classes: tuple[str, ...]
    width: int
    height: int
    track_ids: NDArray[np.int64] | None = None
    """[N], where objects are followed through a video."""

    @property
    def names(self) -> NDArray[np.str_]:
        """[N], each object's class name."""
        return np.array(self.classes, dtype=str)[self.labels]

    def __len__(self) -> int:
        return len(self.scores)

    def __getitem__(self, index: Any) -> Self:
        rows = np.atleast_1d(np.arange(len(self))[index])
        ids = None if self.track_ids is None else self.track_ids[rows]
        boxes, scores, labels = self.boxes[rows], self.scores[rows], self.labels[rows]
        return replace(self, boxes=boxes, scores=scores, labels=labels, track_ids=ids)

    def summary(self) -> str:
        """As in `2 cat, 1 dog`."""
        counts = Counter(self.names.tolist()).most_common()
        return ", ".join(f"{count} {name}" for name, count in counts) or "nothing found"

    def to_dict(self) -> dict[str, Any]:
        """The image's size and each object's `name`, `score` and `box`, ready for JSON."""
        rows = zip(self.names.tolist(), self.scores.tolist(), self.boxes.tolist(), strict=True)
        objects = [
            {"name": name, "score": round(score, 5), "box": [round(edge, 2) for edge in box]}
            for name, score, box in rows
        ]
        if self.track_ids is not None:
            for item, id in zip(objects, self.track_ids.tolist(), strict=True):
                item["track_id"] = id
        return {"width": self.width, "height": self.height, "detections": objects}

    def to_pandas(self) -> "pandas.DataFrame":
        """A row for each object: `name`, `score`, `xmin`, `ymin`, `xmax` and `ymax`."""
        return _library("pandas").DataFrame(self._columns())

    def to_supervision(self) -> "supervision.Detections":
        """The same objects for supervision's annotators and zones, with their `class_name`."""
        own = self[:]  # a copy, since supervision changes some arrays in place
        return _library("supervision").Detections(
            xyxy=own.boxes,
            confidence=own.scores,
            class_id=own.labels,
            tracker_id=own.track_ids,
            data={"class_name": own.names},
        )

    def _columns(self) -> dict[str, NDArray]:
        corners = dict(zip(_CORNERS, self.boxes.T, strict=True))
        ids = {} if self.track_ids is None else {"track_id": self.track_ids}
        return {"name": self.names, "score": self.scores, **corners, **ids}

    def _repr_html_(self) -> str:
        """What a notebook shows."""
        columns = self[:_ROWS_SHOWN]._columns()
        rows = "".join(
            f"<tr><td>{escape(name)}<td>{score:.2f}" + "".join(f"<td>{n:.0f}" for n in numbers)
            for name, score, *numbers in zip(*columns.values(), strict=True)
        )
        table = f"<table><tr><th>{'<th>'.join(columns)}{rows}</table>" if rows else ""
        more = f"<p>and {len(self) - _ROWS_SHOWN} more</p>" if len(self) > _ROWS_SHOWN else ""
        return f"<p>{self.width}×{self.height}: {escape(self.summary())}</p>{table}{more}"


def _library(name: str) -> ModuleType:
    try:
        return import_module(name)
    except ImportError as error:
        raise FrcnnError(f"This needs {name}. Run: pip install {name}") from error
