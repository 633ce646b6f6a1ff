"""`frcnn.label`: a model's labels for new images, to correct in a labelling tool."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from frcnn.config import Precision
from frcnn.curate.picking import class_doubts, pick_images
from frcnn.data.classes import Selection, select_classes
from frcnn.data.dataset import PathLike
from frcnn.data.formats.registry import check_writable
from frcnn.data.sample import Sample
from frcnn.data.scenes import thumbnail
from frcnn.data.writer import write_dataset
from frcnn.errors import FrcnnError, ImageError, SettingsError
from frcnn.files import check_new_folder
from frcnn.inference.detector import Detector
from frcnn.inference.loader import ModelName, load
from frcnn.inference.predictions import relabelled
from frcnn.inference.sources import list_sources
from frcnn.media.image import pages
from frcnn.media.video import is_video
from frcnn.parallel import map_ahead
from frcnn.progress import console, track


@dataclass(frozen=True)
class Drafts:
    folder: Path
    format: str
    classes: tuple[str, ...]
    images: list[Path]
    """The originals of the images that were written. Picked ones come best first."""
    boxes: int
    skipped: list[str]
    """A sentence for each file that could not be used."""
    notes: list[str]
    """A sentence for each thing that the format could not hold."""

    def __fspath__(self) -> str:
        return str(self.folder)


def label(
    images: PathLike | Sequence[PathLike],
    *,
    to: str,
    out: PathLike,
    model: Detector | ModelName | None = None,
    pick: int | None = None,
    classes: Selection | None = None,
    min_score: float | None = None,
    tile: int | None = None,
    device: str | None = None,
    precision: Precision = "auto",
) -> Drafts:
    """Copy `images`, which are files or folders, to the new folder `out` with draft labels.

    `to` is the format, and `model` a detector or what `load` opens. `pick` writes only that many
    images: doubtful ones, unlike each other. `classes` keeps, renames and merges the model's. The
    other options are as in `detect`. An unreadable image is named, and the rest are written.
    A `FrcnnError` is raised for too few images, or an `out` that is used or lies among them.
    """
    given = [images] if isinstance(images, str | os.PathLike) else images
    names = [os.fspath(name) for name in given]
    out, skipped = Path(out), []
    check_writable(to)
    check_new_folder(out, *names)
    if pick is not None and pick < 1:
        raise SettingsError("--pick must be at least 1.")

    def skip(error: FrcnnError) -> None:
        skipped.append(str(error))
        console.print(skipped[-1])

    paths = _list_images(names, out)
    _require_enough(len(paths), pick)
    detector = (
        model if isinstance(model, Detector) else load(model, device=device, precision=precision)
    )
    kept, places = detector.classes, np.arange(len(detector.classes))
    if classes is not None:
        kept, places = select_classes(kept, classes)
    thresholds = detector.thresholds(min_score)
    # Picking also weighs the detections that fall short of their thresholds.
    floor = min(detector.config.head.min_score, float(thresholds.min())) if pick else min_score
    samples, doubts = [], []
    stream = detector.stream(paths, floor, tile=tile, on_error=skip)
    for path, found in track(stream, "Detecting", len(paths)):
        doubts.append(class_doubts(found[places[found.labels] >= 0], thresholds))
        sure = found[found.scores > thresholds[found.labels]]
        samples.append(Sample.drafted(path, relabelled(sure, places, kept)))
    _require_enough(len(samples), pick)
    if pick:
        intensity = detector.config.input.intensity
        looks = map_ahead(lambda s: thumbnail(s.read(lambda *_: (16, 16), intensity)), samples)
        samples = [samples[index] for index in pick_images(np.array(doubts), list(looks), pick)]
    notes = write_dataset(out, to, kept, {"train": samples}, model=_name(model))
    boxes = sum(len(sample.boxes) for sample in samples)
    return Drafts(out, to, kept, [sample.path for sample in samples], boxes, skipped, notes)


def _list_images(names: Sequence[str], out: Path) -> list[Path]:
    def refuse(error: FrcnnError) -> None:
        raise error

    sources = list_sources(names, out, refuse)
    if videos := list(filter(is_video, sources)):
        console.print(f"{videos[0]} is a video, and only images get labels ({len(videos)} in all).")
    for stack in filter(pages, sources):
        console.print(f"Only the first page of {stack} gets labels. Save each as its own file.")
    return [path for path in sources if not is_video(path)]


def _require_enough(count: int, pick: int | None) -> None:
    if not count:
        raise ImageError("There is no readable image to label. Name images or a folder of them.")
    if pick and pick > count:
        raise SettingsError(f"--pick {pick} asks for more than the {count:,} readable images.")


def _name(model: Detector | ModelName | None) -> str:
    """For the label files, which travel: without the folders above it."""
    return "frcnn" if isinstance(model, Detector) else Path(model or "starter").absolute().name
