"""What int8 does to a model's accuracy and speed."""

import time
from collections.abc import Sequence
from typing import NamedTuple

from frcnn.data.sample import Sample
from frcnn.errors import ModelError
from frcnn.inference.detector import Detector
from frcnn.inference.predictions import detect_samples
from frcnn.metrics.scores import fitting_limit, score


class Effect(NamedTuple):
    images: int
    float_ap: float
    int8_ap: float
    speed_up: float


def checked_effect(
    exact: Detector, quantised: Detector, samples: Sequence[Sample], classes: Sequence[str]
) -> Effect:
    """Score both on `samples`, and refuse a loss that a few images' luck would not explain."""
    aps, seconds = [], []
    for detector in (exact, quantised):
        detect_samples(detector, samples[:1], classes)
        began = time.perf_counter()
        found = detect_samples(detector, samples, classes)
        seconds.append(time.perf_counter() - began)
        aps.append(score(samples, found, classes, fitting_limit(samples)).ap)
    before, after = aps
    if before - after > max(0.02, before / 10):
        raise ModelError(
            f"int8 lowers AP from {before:.3f} to {after:.3f} on {len(samples)} val images, so it "
            "was not saved. Export without --int8, or calibrate on more typical images."
        )
    return Effect(len(samples), before, after, seconds[0] / seconds[1])
