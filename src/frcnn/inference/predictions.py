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
from frcnn.metrics.overlap import overlaps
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
        stream = detector.stream(mine, floor, proposals=each, tile=tile, widen=False)
        return [relabelled(f, labels, classes) for _, f in track(stream, "Detecting", len(mine))]

    return list(map(outside_ignored, samples, share_out(work, range(len(samples)))))


def relabelled(found: Detections, places: np.ndarray, classes: Sequence[str]) -> Detections:
    """`places` holds each label's place in `classes`, or -1 to leave its detections out."""
    kept = found[places[found.labels] >= 0]
    return replace(kept, labels=places[kept.labels], classes=tuple(classes))


def outside_ignored(sample: Sample, found: Detections) -> Detections:
    """Without what lies on a region that is ignored for every class, unless it finds an object."""
    if sample.classless is None:
        return found
    boxes, objects = found.boxes.astype(float), ~sample.ignore
    shared = overlaps(boxes, sample.boxes.astype(float), sample.classless) >= 0.5
    hits = shared & objects & (found.labels[:, None] == sample.labels)
    return found[hits.any(1) | ~shared[:, sample.classless].any(1)]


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
