"""What `detect` found in one image, page or frame."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from frcnn.detections import Detections
from frcnn.inference.crossings import Crossings
from frcnn.media.image import ImageLike


@dataclass(frozen=True)
class Result:
    source: Path
    image: ImageLike
    found: Detections
    frame: int | None = None
    """Of a video, or the page of a TIFF, from 0."""
    time: float | None = None
    rate: float | None = None
    """The frames a second of its video."""
    crossings: Crossings | None = None

    @cached_property
    def record(self) -> dict[str, Any]:
        """The line of `--json`."""
        record: dict[str, Any] = {"source": str(self.source)}
        if self.frame is not None:
            record["frame"] = self.frame
        if self.time is not None:
            record["time"] = round(self.time, 4)
        record |= self.found.to_dict()
        if self.crossings:
            record["crossings"] = self.crossings.totals
            for row, way in self.crossings.crossed.items():
                record["detections"][row]["crossed"] = way
        return record
