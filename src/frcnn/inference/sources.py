"""Detecting in a mixed list of images, folders, videos and cameras."""

import difflib
from collections import Counter, deque
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np

from frcnn.data.tree import fold, is_image, walk
from frcnn.detections import Detections
from frcnn.errors import FrcnnError, ImageError, SettingsError
from frcnn.inference.crossings import Line, LineCounter
from frcnn.inference.detector import Detector
from frcnn.inference.proposals import SELECTIVE_SEARCH, given_proposals
from frcnn.inference.result import Result
from frcnn.inference.tracking import Tracker
from frcnn.media.image import Page, find_image, is_animation, pages
from frcnn.media.video import VideoReader, is_camera, is_video
from frcnn.progress import console, track

OnError = Callable[[FrcnnError], None]


def list_sources(names: Sequence[str], out: Path, on_error: OnError) -> list[Path]:
    """Folders become their images and videos, without the earlier results in `out`."""
    sources = []
    for name in names:
        path = find_image(name)
        if path.is_dir():
            sources += _list_folder(path, out.resolve(), on_error)
        elif path.exists() or is_camera(path):
            sources.append(path)
        else:
            on_error(ImageError(f"{name} does not exist. Name an image, a folder or a video."))
    return list(dict.fromkeys(sources))


def _list_folder(folder: Path, results: Path, on_error: OnError) -> list[Path]:
    files = walk(folder)
    if results != folder.resolve() and results.is_relative_to(folder.resolve()):
        files = [file for file in files if not file.resolve().is_relative_to(results)]
    found = [file for file in files if is_image(file) or is_video(file)]
    others = _by_kind(sorted(set(files) - set(found)))
    if not found:
        only = f", only {others}" if others else ""
        on_error(ImageError(f"{folder} holds no images or videos that can be read{only}."))
    elif others:
        console.print(f"Passed over in {folder}, as no known kind of image or video: {others}.")
    return found


def _by_kind(files: Sequence[Path]) -> str:
    """As in `notes.txt, 12 .xml files`."""
    counts = Counter(file.suffix.lower() for file in files)
    examples = {file.suffix.lower(): file.name for file in files}
    return ", ".join(
        examples[suffix] if count == 1 else f"{count} {suffix or 'suffixless'} files"
        for suffix, count in counts.most_common()
    )


def choose_classes(known: Sequence[str], wanted: str) -> list[str]:
    """The model's classes that `wanted` lists, between commas and in any letter case."""
    loose, chosen = {fold(name): name for name in known}, []
    for name in [wanted] if wanted in known else map(str.strip, wanted.strip(", ").split(",")):
        if name not in known and fold(name) not in loose:
            close = difflib.get_close_matches(name, known, 1)
            hint = f"Did you mean {close[0]}?" if close else f"It knows {', '.join(known)}."
            raise SettingsError(f"The model has no class {name!r}. {hint}")
        chosen.append(name if name in known else loose[fold(name)])
    return list(dict.fromkeys(chosen))


@dataclass(frozen=True)
class Search:
    """What to look for, and how."""

    detector: Detector
    classes: Sequence[str]
    on_error: OnError
    min_score: float | None = None
    tile: int | None = None
    proposals: str | None = None
    tracked: bool = False
    line: Line | None = None

    def results(self, sources: Sequence[Path]) -> Generator[Result, None, None]:
        """Of each image, page and frame, in order."""
        for moving, group in groupby(sources, is_video):
            if not moving:
                yield from self._in_images(list(group), sources)
                continue
            for path in group:
                try:
                    yield from self._in_video(path)
                except ImageError as error:
                    self.on_error(error)

    def _in_images(self, paths: Sequence[Path], sources: Sequence[Path]) -> Iterator[Result]:
        images: list[Path | Page] = []
        for path in paths:
            images.extend(pages(path) or [path])
        for path in filter(is_animation, paths):
            console.print(f"Only the first frame of {path} is read. For all, save it as a video.")
        files = [image.path if isinstance(image, Page) else image for image in images]
        given = given_proposals(self.proposals, files, sources)
        stream = self._stream(images, proposals=given, on_error=self.on_error)
        with closing(stream):
            for image, found in track(stream, "Detecting", len(images)):
                if isinstance(image, Page):
                    yield Result(image.path, image, found, image.index)
                else:
                    yield Result(image, image, found)

    def _in_video(self, path: Path) -> Iterator[Result]:
        if self.proposals not in (None, SELECTIVE_SEARCH):
            raise ImageError(f"A proposal file cannot serve the video {path}.")
        times: deque[float] = deque()

        def frames() -> Iterator[np.ndarray]:
            for frame, seconds in video.timed_frames():
                times.append(seconds)
                yield frame

        counter = LineCounter(self.line) if self.line else None
        with (
            VideoReader(path) as video,
            closing(self._stream(frames(), proposals=self.proposals, live=video.live)) as stream,
        ):
            tracker, crossings = Tracker(video.rate) if self.tracked else None, None
            for number, (frame, found) in enumerate(track(stream, path.name, video.length or None)):
                if tracker:
                    found = tracker.follow(found)
                    crossings = counter.count(found, tracker.alive) if counter else None
                yield Result(path, frame, found, number, times.popleft(), video.rate, crossings)
        video.require_complete()

    def _stream(self, images: Any, **options: Any) -> Generator[tuple[Any, Detections], None, None]:
        wanted = np.isin(self.detector.classes, self.classes)
        for image, found in self.detector.stream(images, self.min_score, tile=self.tile, **options):
            yield image, found[wanted[found.labels]]
