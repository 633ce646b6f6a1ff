"""Running a detector over labelled samples and scoring it."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from frcnn.accelerate.distributed import share_out
from frcnn.data.classes import join_classes
from frcnn.data.sample import Sample
from frcnn.detections import Detections
from frcnn.errors import DataError
from frcnn.inference.detector import Detector
from frcnn.progress import track


def detect_samples(
    detector: Detector,
    samples: Sequence[Sample],
    classes: Sequence[str],
    *,
    proposals: Sequence[np.ndarray] | str | None = None,
    tile: int | None = None,
) -> list[Detections]:
    """Each sample's detections down to the model's lowest score, labelled by `classes`."""
    labels = join_classes(detector.classes, classes)

    def work(indices: Sequence[int]) -> list[Detections]:
        each = proposals
        if not (proposals is None or isinstance(proposals, str)):
            each = [proposals[i] for i in indices]
        mine, floor = [samples[i] for i in indices], detector.config.head.min_score
        stream = detector.stream(mine, floor, proposals=each, tile=tile)
        known = (f[labels[f.labels] >= 0] for _, f in track(stream, "Detecting", len(mine)))
        return [replace(f, labels=labels[f.labels], classes=tuple(classes)) for f in known]

    return list(map(asked_only, samples, share_out(work, range(len(samples)))))


def asked_only(sample: Sample, found: Detections) -> Detections:
    """Without the classes that the sample's dataset does not label: those are no mistakes."""
    return found[~np.isin(found.labels, sample.unasked)] if sample.unasked else found


def unknown_classes(detector: Detector, classes: Sequence[str]) -> list[str]:
    """The dataset's classes that the model cannot find. It is an error if that is all of them."""
    joined = set(join_classes(detector.classes, classes).tolist())
    unknown = [name for index, name in enumerate(classes) if index not in joined]
    if len(unknown) == len(classes):
        raise DataError(
            f"The model knows {', '.join(detector.classes[:5])}…, but none of the dataset's "
            f"classes ({', '.join(classes[:5])}). Name a model trained on them with --model."
        )
    return unknown
