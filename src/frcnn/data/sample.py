"""A labelled image: what every reader produces, and what training and scoring consume."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True, slots=True, eq=False)
class Sample:
    path: Path
    width: int
    height: int
    boxes: NDArray[np.float32]
    """[N, 4] continuous x1, y1, x2, y2 inside the `width` × `height` image, each with an area."""
    labels: NDArray[np.int64]
    """[N], indices into the dataset's classes."""
    ignore: NDArray[np.bool_]
    """[N], true for crowd and difficult regions: neither object nor background."""
    id: int | str
    """The image's id in its label file, else its file stem."""
    areas: NDArray[np.float32] | None = None
    """[N], where the labels state areas of their own, as COCO's masks do."""
