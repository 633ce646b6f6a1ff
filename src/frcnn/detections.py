"""What a detector found in one image."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray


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

    @property
    def names(self) -> NDArray[np.str_]:
        """[N], each object's class name."""
        return np.array(self.classes, dtype=str)[self.labels]

    def __len__(self) -> int:
        return len(self.scores)

    def __getitem__(self, index: Any) -> Self:
        rows = np.atleast_1d(np.arange(len(self))[index])
        return replace(
            self, boxes=self.boxes[rows], scores=self.scores[rows], labels=self.labels[rows]
        )

    def to_dict(self) -> dict[str, Any]:
        """The image's size and each object's `name`, `score` and `box`, ready for JSON."""
        rows = zip(self.names.tolist(), self.scores.tolist(), self.boxes.tolist(), strict=True)
        objects = [
            {"name": name, "score": round(score, 5), "box": [round(edge, 2) for edge in box]}
            for name, score, box in rows
        ]
        return {"width": self.width, "height": self.height, "detections": objects}
