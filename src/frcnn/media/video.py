"""Reading and writing video a frame at a time, through OpenCV."""

import os
import re
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import count, islice
from pathlib import Path
from types import ModuleType
from typing import Self

import numpy as np

from frcnn.errors import FrcnnError, ImageError, needs_extra
from frcnn.files import atomic_path
from frcnn.media.containers import is_whole, playing_time
from frcnn.media.image import Size
from frcnn.parallel import map_ahead, threads

_SUFFIXES = frozenset(
    {".mp4", ".m4v", ".mov", ".3gp", ".avi", ".mkv", ".webm", ".ogv", ".flv", ".wmv", ".asf"}
    | {".mpg", ".mpeg", ".vob", ".mts", ".m2ts", ".ts", ".mxf", ".dv", ".dav", ".mjpeg", ".mjpg"}
    | {".h264", ".264", ".h265", ".265", ".hevc"}
)
_LONGEST_PAUSE = 10


def is_camera(path: Path) -> bool:
    return bool(re.fullmatch(r"camera:\d{1,3}", str(path)))


def is_video(path: Path) -> bool:
    return path.suffix.lower() in _SUFFIXES or is_camera(path)


def _opencv() -> ModuleType:
    # Failures are reported once, in our own words.
    os.environ.setdefault("OPENCV_FFMPEG_LOGLEVEL", "-8")
    os.environ.setdefault("OPENCV_LOG_LEVEL", "SILENT")
    os.environ.setdefault("OPENCV_FFMPEG_THREADS", str(min(threads(), 16)))
    with needs_extra("video"):
        import cv2
    return cv2


def _packet_times(path: Path) -> Iterator[float]:
    """The seconds of each stored frame, without decoding any."""
    cv2 = _opencv()
    packets = cv2.VideoCapture(str(path.absolute()), cv2.CAP_FFMPEG, [cv2.CAP_PROP_FORMAT, -1])
    try:
        while packets.grab():
            yield packets.get(cv2.CAP_PROP_POS_MSEC) / 1000
    finally:
        packets.release()


class VideoReader:
    """Frames as a player shows them: upright, and with square pixels."""

    def __init__(self, path: Path) -> None:
        self.path, self.live, self._cv2 = path, is_camera(path), _opencv()
        source = int(str(path).partition(":")[2]) if self.live else str(path.absolute())
        self._capture = self._cv2.VideoCapture(source)
        if not self._capture.isOpened():
            cause = "there is no such camera" if self.live else "it is damaged or not a video"
            raise ImageError(f"Cannot read {path}: {cause}.")
        self._capture.set(self._cv2.CAP_PROP_ORIENTATION_AUTO, 1)
        stated = self._capture.get(self._cv2.CAP_PROP_FPS)
        self._stated_rate: float = stated if stated > 0 else 30.0
        self.rate = self._opening_rate() if path.is_file() else self._stated_rate
        self.length = max(int(self._capture.get(self._cv2.CAP_PROP_FRAME_COUNT)), 0)
        self._stretch = self._pixel_shape()
        self._read, self._seconds, self._start = 0, 0.0, 0.0
        self._decoded = (
            (self._next() for _ in count())
            if self.live
            else map_ahead(lambda _: self._next(), count(), workers=1)
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._decoded.close()
        self._capture.release()

    def frames(self) -> Iterator[np.ndarray]:
        return (frame for frame, _ in self.timed_frames())

    def timed_frames(self) -> Iterator[tuple[np.ndarray, float]]:
        """RGB frames and their seconds. A file's are decoded a few ahead, on another thread."""
        while (decoded := next(self._decoded)) is not None:
            frame, stamp = decoded
            if self.live and not self._read:
                self._start = stamp
            stamp -= self._start
            if self._read and stamp <= self._seconds:  # a raw stream has no times of its own
                stamp = self._seconds + 1 / self.rate
            self._read, self._seconds = self._read + 1, max(stamp, 0)
            yield frame, self._seconds

    def require_complete(self) -> None:
        if not (self._read and self._reached_the_end()):
            raise ImageError(
                f"{self.path} is damaged: it stops at frame {self._read} of {self.length}. "
                "The results up to there are kept."
            )

    def _reached_the_end(self) -> bool:
        """Containers only estimate their length, so a video has to end clearly early to fail."""
        if max(self._read, self._seconds * self._stated_rate + 1) >= 0.98 * self.length - 2:
            return True
        if not (self.path.is_file() and is_whole(self.path)):
            return False
        # The estimate also counts frames that a trim has hidden, and sound that runs on.
        if seconds := playing_time(self.path):
            return self._seconds + 3 / self.rate + 0.25 >= 0.98 * seconds
        return self._read >= 0.98 * sum(1 for _ in _packet_times(self.path)) - 2

    def _next(self) -> tuple[np.ndarray, float] | None:
        cv2 = self._cv2
        found, frame = self._capture.read()
        if not found:
            return None
        stamp = time.monotonic() if self.live else self._capture.get(cv2.CAP_PROP_POS_MSEC) / 1000
        if self._stretch != 1:
            frame = cv2.resize(frame, None, fx=max(self._stretch, 1), fy=max(1 / self._stretch, 1))
        return cv2.cvtColor(frame, cv2.COLOR_BGR2RGB), stamp

    def _pixel_shape(self) -> float:
        """The width of an upright pixel over its height."""
        get, cv2 = self._capture.get, self._cv2
        across, down = get(cv2.CAP_PROP_SAR_NUM), get(cv2.CAP_PROP_SAR_DEN)
        if not (across > 0 and down > 0 and 1 / 8 <= across / down <= 8):
            return 1
        return down / across if get(cv2.CAP_PROP_ORIENTATION_META) % 180 == 90 else across / down

    def _opening_rate(self) -> float:
        """A variable rate is stated as an average, or as the ticks of the container's clock."""
        gaps = np.diff(np.unique(list(islice(_packet_times(self.path), 32))))
        if len(gaps) < 4:
            return self._stated_rate
        rate = 1 / float(np.quantile(gaps, 0.25))
        return self._stated_rate if 0.8 < rate / self._stated_rate < 1.25 else round(rate, 3)


@contextmanager
def video_writer(path: Path, rate: float, size: Size) -> Iterator[Callable[..., None]]:
    """Yields `write(frame, seconds=None)`, which adds an RGB frame to a WebM or MPEG-4 file.

    The file has a fixed rate, so a frame is held until the `seconds` of the next.
    """
    cv2 = _opencv()
    failure = f"Cannot write {path}. Free some space, or pass --save jsonl to do without the video."
    codec = cv2.VideoWriter.fourcc(*("VP80" if path.suffix == ".webm" else "mp4v"))
    written, clock = 0, 0.0
    last: np.ndarray | None = None

    def append(frame: np.ndarray) -> None:
        nonlocal written
        written += 1
        if writer.write(frame) is False:
            raise FrcnnError(failure)

    def write(frame: np.ndarray, seconds: float | None = None) -> None:
        nonlocal last, clock
        if seconds is not None:
            # A longer pause is a recorder's jump in time.
            clock = seconds if last is None else max(clock, seconds - _LONGEST_PAUSE)
            while last is not None and clock < seconds - 0.75 / rate:
                append(last)
                clock += 1 / rate
            clock += 1 / rate
        last = cv2.cvtColor(frame, cv2.COLOR_RGB2BGR)
        if last.shape[1::-1] != size:  # a stream may change its size midway
            last = cv2.resize(last, size)
        append(last)

    with atomic_path(path) as scratch:
        with _without_stderr():
            writer = cv2.VideoWriter(str(scratch.absolute()), cv2.CAP_FFMPEG, codec, rate, size)
        if not writer.isOpened():
            raise FrcnnError(failure)
        try:
            yield write
        finally:
            writer.release()
        # OpenCV says nothing when the disk fills.
        if not is_whole(scratch) or sum(1 for _ in _packet_times(scratch)) < written:
            raise FrcnnError(failure)


@contextmanager
def _without_stderr() -> Iterator[None]:
    """OpenCV prints that WebM is not supported, past its own logging, and then writes it."""
    saved = os.dup(2)
    try:
        with Path(os.devnull).open("wb") as nowhere:
            os.dup2(nowhere.fileno(), 2)
        yield
    finally:
        os.dup2(saved, 2)
        os.close(saved)
