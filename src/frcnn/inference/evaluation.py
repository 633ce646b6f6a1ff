"""`frcnn.evaluate`: scoring a model, or a results file, on a dataset."""

from pathlib import Path
from typing import Any, NamedTuple

from frcnn.data.dataset import Dataset, PathLike, load_dataset
from frcnn.data.results import read_results
from frcnn.data.sample import Sample
from frcnn.data.splits import scoring_split
from frcnn.detections import Detections
from frcnn.errors import DataError, SettingsError
from frcnn.inference.detector import Detector
from frcnn.inference.loader import ModelName, load
from frcnn.inference.predictions import detect_samples, unknown_classes
from frcnn.inference.proposals import given_proposals
from frcnn.metrics.scores import Scores, fitting_limit, score
from frcnn.progress import console


class Evaluation(NamedTuple):
    scores: Scores
    dataset: Dataset
    split: str
    samples: list[Sample]
    found: list[Detections]


def evaluate(model: Detector | ModelName | None, data: PathLike, **options: Any) -> Scores:
    """Score a detector, or the model that `load` would open. `options` are as in `frcnn eval`."""
    return run_evaluation(model, data, **options).scores


def run_evaluation(
    model: Detector | ModelName | None,
    data: PathLike,
    *,
    detections: PathLike | None = None,
    split: str | None = None,
    images: PathLike | None = None,
    format: str | None = None,
    proposals: PathLike | None = None,
    tile: int | None = None,
    max_detections: int | None = None,
    device: str | None = None,
    open_images: bool = False,
) -> Evaluation:
    if detections and model:
        raise SettingsError("Give either a model or a detections file to score, not both.")
    if max_detections is not None and max_detections < 1:
        raise SettingsError("--max-detections must be at least 1.")
    dataset = load_dataset(
        data,
        images=images,
        format=format,
        only=None if proposals else split or "val",
        open_images=open_images or not detections,
    )
    dataset.require_usable()
    name, samples = scoring_split(dataset, split)
    if all(sample.ignore.all() for sample in samples):
        raise DataError(f"The {name} images of {data} have no objects to score against.")
    if detections:
        found = read_results(Path(detections), samples, dataset.classes, dataset.class_ids(name))
    else:
        detector = model if isinstance(model, Detector) else load(model, device=device)
        if unknown := unknown_classes(detector, dataset.classes):
            console.print(f"The model does not know these classes: {', '.join(unknown)}.")
        given = given_proposals(proposals, [sample.path for sample in samples], dataset.image_paths)
        found = detect_samples(detector, samples, dataset.classes, proposals=given, tile=tile)
    scores = score(samples, found, dataset.classes, max_detections or fitting_limit(samples))
    return Evaluation(scores, dataset, name, samples, found)
