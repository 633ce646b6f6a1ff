"""Detecting in a mixed list of images, folders, videos and cameras."""

from collections.abc import Callable, Iterator, Sequence
from itertools import groupby
from pathlib import Path
from typing import Any

from frcnn.data.tree import is_image, walk
from frcnn.detections import Detections
from frcnn.errors import FrcnnError, ImageError
from frcnn.inference.detector import Detector
from frcnn.inference.proposals import SELECTIVE_SEARCH, given_proposals
from frcnn.inference.saver import Saver
from frcnn.media.image import find_image
from frcnn.media.video import VideoReader, is_camera, is_video
from frcnn.progress import track

Result = tuple[dict[str, Any], Detections]


def list_sources(
    names: Sequence[str], out: Path, on_error: Callable[[FrcnnError], None]
) -> list[Path]:
    """Folders become their images and videos, without the earlier results in `out`."""
    sources = []
    for name in names:
        path = find_image(name)
        if path.is_dir():
            found = [file for file in walk(path) if is_image(file) or is_video(file)]
            if (results := out.resolve()) != path.resolve() and results.is_relative_to(
                path.resolve()
            ):
                found = [file for file in found if not file.resolve().is_relative_to(results)]
            sources += found
            if not found:
                on_error(ImageError(f"{name} holds no images or videos."))
        elif path.exists() or is_camera(path):
            sources.append(path)
        else:
            on_error(ImageError(f"{name} does not exist. Name an image, a folder or a video."))
    return list(dict.fromkeys(sources))


def detect_sources(
    detector: Detector,
    sources: Sequence[Path],
    saver: Saver,
    on_error: Callable[[FrcnnError], None],
    *,
    proposals: str | None = None,
    **settings: Any,
) -> Iterator[Result]:
    """Yield each image's and frame's record and detections, in order, having saved them."""
    for moving, group in groupby(sources, is_video):
        paths = list(group)
        if moving:
            for path in paths:
                try:
                    if proposals not in (None, SELECTIVE_SEARCH):
                        raise ImageError(f"A proposal file cannot serve the video {path}.")
                    yield from _detect_video(detector, path, saver, proposals=proposals, **settings)
                except ImageError as error:
                    on_error(error)
            continue
        given = given_proposals(proposals, paths, sources)
        stream = detector.stream(paths, proposals=given, on_error=on_error, **settings)
        for path, found in track(stream, "Detecting", len(paths)):
            record = {"source": str(path), **found.to_dict()}
            saver.add_image(path, record, found)
            yield record, found


def _detect_video(
    detector: Detector, path: Path, saver: Saver, **settings: Any
) -> Iterator[Result]:
    with VideoReader(path) as video, saver.video(path, video.rate) as add_frame:
        stream = track(detector.stream(video.frames(), **settings), path.name, video.length or None)
        for number, (frame, found) in enumerate(stream):
            record = {
                "source": str(path),
                "frame": number,
                "time": round(number / video.rate, 4),
                **found.to_dict(),
            }
            add_frame(frame, record, found)
            yield record, found
    video.require_complete()
