"""Reading and writing video a frame at a time, through OpenCV."""

import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from types import ModuleType
from typing import Self

import numpy as np

from frcnn.errors import FrcnnError, ImageError, needs_extra
from frcnn.files import atomic_path
from frcnn.media.image import Size
from frcnn.parallel import map_ahead

_SUFFIXES = {".mp4", ".m4v", ".mov", ".avi", ".mkv", ".webm", ".mpg", ".mpeg", ".wmv"}


def is_camera(path: Path) -> bool:
    return bool(re.fullmatch(r"camera:\d{1,3}", str(path)))


def is_video(path: Path) -> bool:
    return path.suffix.lower() in _SUFFIXES or is_camera(path)


def _opencv() -> ModuleType:
    # Failures are reported once, in our own words.
    os.environ.setdefault("OPENCV_FFMPEG_LOGLEVEL", "-8")
    os.environ.setdefault("OPENCV_LOG_LEVEL", "SILENT")
    with needs_extra("video"):
        import cv2
    return cv2


class VideoReader:
    def __init__(self, path: Path) -> None:
        self.path, self._cv2 = path, _opencv()
        source = int(str(path).partition(":")[2]) if is_camera(path) else str(path.absolute())
        self._capture = self._cv2.VideoCapture(source)
        if not self._capture.isOpened():
            cause = "there is no such camera" if is_camera(path) else "it is damaged or not a video"
            raise ImageError(f"Cannot read {path}: {cause}.")
        rate = self._capture.get(self._cv2.CAP_PROP_FPS)
        self.rate: float = rate if rate > 0 else 30.0
        self.length = max(int(self._capture.get(self._cv2.CAP_PROP_FRAME_COUNT)), 0)
        self._read, self._seconds = 0, 0.0
        self._decoded = map_ahead(lambda _: self._next(), count(), workers=1)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._decoded.close()
        self._capture.release()

    def frames(self) -> Iterator[np.ndarray]:
        """RGB frames, decoded a few ahead on another thread."""
        while (decoded := next(self._decoded)) is not None:
            self._read, self._seconds = self._read + 1, decoded[1]
            yield decoded[0]

    def _next(self) -> tuple[np.ndarray, float] | None:
        found, frame = self._capture.read()
        seconds = self._capture.get(self._cv2.CAP_PROP_POS_MSEC) / 1000
        return (self._cv2.cvtColor(frame, self._cv2.COLOR_BGR2RGB), seconds) if found else None

    def require_complete(self) -> None:
        """Containers only estimate their length, so a video has to end clearly early to count."""
        reached = max(self._read, self._seconds * self.rate + 1)
        if not self._read or reached < 0.98 * self.length - 2:
            raise ImageError(
                f"{self.path} is damaged: it stops at frame {self._read} of {self.length}. "
                "The results up to there are kept."
            )


@contextmanager
def video_writer(path: Path, rate: float, size: Size) -> Iterator[Callable[[np.ndarray], None]]:
    """Yields the function that appends an RGB frame to an MPEG-4 file."""
    cv2 = _opencv()
    with atomic_path(path) as scratch:
        writer = cv2.VideoWriter(
            str(scratch.absolute()), cv2.VideoWriter.fourcc(*"mp4v"), rate, size
        )
        if not writer.isOpened():
            raise FrcnnError(f"Cannot write {path}. Pass --save jsonl to do without the video.")
        try:
            yield lambda frame: writer.write(cv2.cvtColor(frame, cv2.COLOR_RGB2BGR))
        finally:
            writer.release()
