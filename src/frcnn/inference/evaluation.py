"""`frcnn.evaluate`: scoring a model, or a results file, on a dataset."""

from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from frcnn.config import Precision
from frcnn.data.classes import Selection, select_classes
from frcnn.data.dataset import Dataset, PathLike
from frcnn.data.results import read_results
from frcnn.data.sample import Sample
from frcnn.data.sources import Data, open_data
from frcnn.data.splits import SPLIT_RULE, count_trained_on, scoring_split
from frcnn.data.union import select
from frcnn.detections import Detections
from frcnn.errors import DataError, SettingsError
from frcnn.inference.detector import Detector
from frcnn.inference.loader import ModelName, load
from frcnn.inference.predictions import detect_samples, outside_ignored, relabelled, unknown_classes
from frcnn.inference.proposals import given_proposals
from frcnn.metrics.scores import Scores, fitting_limit, score
from frcnn.progress import console


class Evaluation(NamedTuple):
    scores: Scores
    dataset: Dataset
    split: str
    samples: list[Sample]
    found: list[Detections]


def evaluate(model: Detector | ModelName | None, data: Data, **options: Any) -> Scores:
    """Score a detector, or the model that `load` would open, and return the `Scores`.

    `data` is a path, a loaded dataset, `(image, {"boxes", "labels"})` pairs, or a list of those.
    `classes` names the labels of pairs, by default as the model does, and selects from other data.
    The other `options` are those of `frcnn eval`. Bad input raises a `FrcnnError`.
    """
    return run_evaluation(model, data, **options).scores


def run_evaluation(
    model: Detector | ModelName | None,
    data: Data,
    *,
    classes: Selection | None = None,
    detections: PathLike | None = None,
    split: str | None = None,
    images: PathLike | None = None,
    format: str | None = None,
    proposals: PathLike | None = None,
    tile: int | None = None,
    max_detections: int | None = None,
    device: str | None = None,
    precision: Precision = "auto",
    open_images: bool = False,
) -> Evaluation:
    if detections and model:
        raise SettingsError("Give either a model or a detections file to score, not both.")
    if max_detections is not None and max_detections < 1:
        raise SettingsError("--max-detections must be at least 1.")
    read = partial(
        open_data,
        data,
        images=images,
        format=format,
        only=None if proposals else split or "val",
        open_images=open_images or not detections,
    )
    if detections:
        # A results file numbers the dataset's own classes, whichever of them are selected.
        whole = read(default_classes=classes)
        dataset = select(whole, classes) if classes else whole
        name, samples = _scorable(dataset, split, None)
        found = read_results(Path(detections), samples, whole.classes, whole.class_ids(name), name)
        if classes:
            places = select_classes(whole.classes, classes)[1]
            found = [relabelled(each, places, dataset.classes) for each in found]
        found = list(map(outside_ignored, samples, found))
    else:
        detector = (
            model
            if isinstance(model, Detector)
            else load(model, device=device, precision=precision)
        )
        dataset = read(classes=classes, default_classes=detector.classes)
        name, samples = _scorable(dataset, split, detector)
        if unknown := unknown_classes(detector, dataset.classes):
            console.print(f"The model does not know these classes: {', '.join(unknown)}.")
        given = given_proposals(proposals, [sample.path for sample in samples], dataset.image_paths)
        found = detect_samples(detector, samples, dataset.classes, proposals=given, tile=tile)
    scores = score(samples, found, dataset.classes, max_detections or fitting_limit(samples))
    return Evaluation(scores, dataset, name, samples, found)


def _scorable(
    dataset: Dataset, split: str | None, detector: Detector | None
) -> tuple[str, list[Sample]]:
    dataset.require_usable()
    name, samples = choose_samples(dataset, split, detector)
    if all(sample.ignore.all() for sample in samples):
        raise DataError(f"The {name} images of {dataset.name} have no objects to score against.")
    return name, samples


def choose_samples(
    dataset: Dataset, split: str | None, detector: Detector | None
) -> tuple[str, list[Sample]]:
    """The split's name and images. Where the model held images out of this data, val is those."""
    if detector is None:
        return scoring_split(dataset, split)
    held_out = detector.engine.held_out
    # A model of these classes that has no record is from before runs kept one.
    is_old = held_out is None and detector.classes == dataset.classes
    name, samples = scoring_split(dataset, split, held_out, version=1 if is_old else SPLIT_RULE)
    if name != "train" and (seen := count_trained_on(samples, held_out)):
        console.print(f"The model trained on {seen:,} of these {len(samples):,} images.")
    return name, samples
