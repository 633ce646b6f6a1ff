"""Pictures and videos with their boxes, and each object cut out."""

from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
from PIL import Image

from frcnn.config import Intensity
from frcnn.files import atomic_path
from frcnn.inference.result import Result
from frcnn.inference.saving.places import Places, folder_name
from frcnn.media.draw import draw_detections, draw_line
from frcnn.media.image import read_image
from frcnn.media.video import is_camera, video_writer

_WAITING = 2


@dataclass
class Painter:
    """Works on a thread of its own, a few results behind the detector."""

    places: Places
    pictures: bool
    crops: bool
    captions: bool
    intensity: Intensity | None

    def __enter__(self) -> Self:
        self._thread, self._video = ThreadPoolExecutor(1), ExitStack()
        self._jobs: deque[Future[None]] = deque()
        return self

    def __exit__(self, *_: object) -> None:
        self._thread.shutdown()
        self._video.close()
        self._wait(0)

    def add(self, result: Result) -> None:
        self._wait(_WAITING)
        self._jobs.append(self._thread.submit(self._paint, result))

    def _wait(self, allowed: int) -> None:
        while len(self._jobs) > allowed:
            self._jobs.popleft().result()

    def _paint(self, result: Result) -> None:
        if not (self.pictures or len(result.found)):
            return
        image = read_image(result.image, self.intensity)
        own = result.source.suffix
        suffix = own if own.lower() in (".jpg", ".jpeg", ".png") else ".jpg"
        if self.crops:
            self._cut(image, result, suffix)
        if not self.pictures:
            return
        draw_detections(image, result.found, captions=self.captions)
        if result.crossings:
            draw_line(image, result.crossings.line, result.crossings.totals)
        if result.rate:
            self._film(image, result, result.rate)
        else:
            self._save(image, self.places.name_for(result, suffix))

    def _cut(self, image: Image.Image, result: Result, suffix: str) -> None:
        found = result.found
        near = np.floor(found.boxes[:, :2]).clip(0, np.subtract(image.size, 1))
        far = np.ceil(found.boxes[:, 2:]).clip(near + 1, image.size)
        numbers = range(1, len(found) + 1) if found.track_ids is None else found.track_ids.tolist()
        for number, name, box in zip(numbers, found.names, np.hstack([near, far]), strict=True):
            file = self.places.name_for(result, suffix, number=number)
            self._save(image.crop(tuple(box)), Path("crops", folder_name(name), file))

    def _film(self, image: Image.Image, result: Result, rate: float) -> None:
        if result.frame == 0:
            self._video.close()
            path = self.places.claim(self.places.name(result.source).with_suffix(".webm"))
            self._write = self._video.enter_context(video_writer(path, rate, image.size))
        # Filling a camera's gaps would take the time that makes them longer.
        self._write(np.asarray(image), None if is_camera(result.source) else result.time)

    def _save(self, image: Image.Image, name: Path) -> None:
        with atomic_path(self.places.claim(name)) as scratch:
            image.save(scratch, quality=90, compress_level=3)
