"""`frcnn.compare`: models side by side on the same images, and whether they really differ."""

import os
import time
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np

from frcnn.checkpoint.description import model_path
from frcnn.config import Precision
from frcnn.data.classes import Selection
from frcnn.data.dataset import Dataset, PathLike
from frcnn.data.sample import Sample
from frcnn.data.sources import Data, open_data
from frcnn.errors import DataError, SettingsError
from frcnn.inference.detector import Detector
from frcnn.inference.engines.exported import ExportedEngine
from frcnn.inference.evaluation import choose_samples
from frcnn.inference.loader import ModelName, load
from frcnn.inference.predictions import detect_samples, unknown_classes
from frcnn.metrics.bootstrap import draw_resamples, resampled_ap
from frcnn.metrics.scores import Scores, fitting_limit, score
from frcnn.progress import console

Model = Detector | ModelName

FEWEST_IMAGES = 5
_TIMED_IMAGES = 16


@dataclass(frozen=True)
class Difference:
    """A model's AP less the first model's, with its 95% interval over resamples of the images."""

    ap: float
    low: float
    high: float
    real: bool
    """Whether the interval leaves out zero, on enough images for that to mean something."""


@dataclass(frozen=True)
class Entry:
    model: str
    scores: Scores
    milliseconds: float
    """For one image, decoding included, at the model's own thresholds."""
    megabytes: float | None
    """Its files or, where it has none, its weights. Unknown for an export that was given loaded."""
    difference: Difference
    class_differences: dict[str, Difference]

    def to_dict(self) -> dict[str, Any]:
        values = asdict(self) | self.scores.to_dict()
        for name, difference in values.pop("class_differences").items():
            values["classes"][name]["difference"] = difference
        return {key: value for key, value in values.items() if key != "scores"}


@dataclass(frozen=True)
class Comparison:
    split: str
    images: int
    models: list[Entry]

    def to_dict(self) -> dict[str, Any]:
        """What `frcnn compare --json` prints."""
        models = [entry.to_dict() for entry in self.models]
        return {"split": self.split, "images": self.images, "models": models}


def compare(
    data: Data,
    models: Model | Sequence[Model],
    *more: Model,
    classes: Selection | None = None,
    split: str | None = None,
    images: PathLike | None = None,
    format: str | None = None,
    tile: int | None = None,
    device: str | None = None,
    precision: Precision = "auto",
) -> Comparison:
    """Score and time two or more models on `data`, each against the first.

    `models` are detectors or what `load` opens, in a list or one after another. The options are as
    in `evaluate`. Fewer than two models, or data that cannot be scored, raises a `FrcnnError`.
    """
    given = [*([models] if isinstance(models, Detector | str | os.PathLike) else models), *more]
    if len(given) < 2:
        raise SettingsError("Name at least two models to compare. `frcnn eval` scores one.")
    detectors = [
        model if isinstance(model, Detector) else load(model, device=device, precision=precision)
        for model in given
    ]
    names = [
        f"model {number}" if isinstance(model, Detector) else os.fspath(model)
        for number, model in enumerate(given, 1)
    ]
    dataset = open_data(
        data,
        classes=classes,
        images=images,
        format=format,
        only=split or "val",
        default_classes=detectors[0].classes,
    )
    dataset.require_usable()
    split, samples = _shared_samples(dataset, split, detectors)
    for name, detector in zip(names, detectors, strict=True):
        if unknown := unknown_classes(detector, dataset.classes):
            console.print(f"{name} does not know these classes: {', '.join(unknown)}.")

    limit, weights = fitting_limit(samples), draw_resamples(len(samples))
    scores, resampled = [], []
    for detector in detectors:
        found = detect_samples(detector, samples, dataset.classes, tile=tile)
        scores.append(score(samples, found, dataset.classes, limit))
        resampled.append(resampled_ap(samples, found, len(dataset.classes), limit, weights))
    times = _milliseconds(detectors, samples[:: len(samples) // _TIMED_IMAGES + 1], tile)
    sizes = list(map(_megabytes, given, detectors))
    entries = [
        Entry(name, own, speed, size, *_differences(own, scores[0], ap - resampled[0], dataset))
        for name, own, speed, size, ap in zip(names, scores, times, sizes, resampled, strict=True)
    ]
    return Comparison(split, len(samples), entries)


def _shared_samples(
    dataset: Dataset, split: str | None, detectors: Sequence[Detector]
) -> tuple[str, list[Sample]]:
    """The images that every model would be scored on: one may have trained on another's val."""
    names, each = zip(*(choose_samples(dataset, split, d) for d in detectors), strict=True)
    shared = set(each[0]).intersection(*each[1:])
    if len(shared) < max(map(len, each)):
        console.print(f"The models held out different images. They share {len(shared):,}.")
    if all(sample.ignore.all() for sample in shared):
        raise DataError(f"The {names[0]} images of {dataset.name} have no objects to compare on.")
    return "val" if "val" in names else names[0], [s for s in each[0] if s in shared]


def _differences(
    own: Scores, first: Scores, gains: np.ndarray, dataset: Dataset
) -> tuple[Difference, dict[str, Difference]]:
    """Over all classes and for each, given the `gains` [classes, resamples] in AP."""

    def difference(gain: float, rows: np.ndarray) -> Difference:
        means = np.nanmean(rows[:, ~np.isnan(rows).all(0)], 0)
        low, high = np.quantile(means, (0.025, 0.975)).tolist()
        # A class in three images or fewer is missing from several resamples in a hundred.
        enough = own.images >= FEWEST_IMAGES and len(means) > 0.97 * rows.shape[1]
        return Difference(gain, low, high, enough and not low <= 0 <= high)

    return difference(own.ap - first.ap, gains), {
        name: difference(own.classes[name].ap - first.classes[name].ap, gains[[label]])
        for label, name in enumerate(dataset.classes)
        if name in own.classes
    }


def _milliseconds(
    detectors: Sequence[Detector], samples: Sequence[Sample], tile: int | None
) -> list[float]:
    """Medians, taken in turns so that a busy moment costs all the models alike."""

    def seconds(detector: Detector, sample: Sample) -> float:
        began = time.perf_counter()
        detector(sample, tile=tile)
        return time.perf_counter() - began

    rounds = [[seconds(detector, sample) for detector in detectors] for sample in samples]
    return (1e3 * np.median(rounds, 0)).round(2).tolist()


def _megabytes(model: Model, detector: Detector) -> float | None:
    if not isinstance(model, Detector) and Path(model).exists():
        path = model_path(Path(model))
        files = [path, path.with_suffix(".bin")] if path.suffix.lower() == ".xml" else [path]
        return round(sum(file.stat().st_size for file in files) / 1e6, 2)
    if isinstance(detector.engine, ExportedEngine):
        return None
    return round(sum(tensor.nbytes for tensor in detector.model.state_dict().values()) / 1e6, 2)
