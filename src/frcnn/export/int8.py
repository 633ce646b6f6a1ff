"""Quantising the dense layers to eight bits with NNCF, and measuring what that does."""

import logging
import time
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from frcnn.config import Config
from frcnn.data.sample import Sample
from frcnn.errors import needs_extra
from frcnn.inference.detector import Detector
from frcnn.inference.exported_engine import feeds
from frcnn.inference.preparing import prepare
from frcnn.inference.scoring import detect_samples
from frcnn.metrics.scores import fitting_limit, score

_CALIBRATION_IMAGES = 100
_NARROWEST = 32


class Effect(NamedTuple):
    images: int
    float_ap: float
    int8_ap: float
    speed_up: float


def quantise(graph: Any, config: Config, samples: Sequence[Sample]) -> Any:
    """Only wide, ungrouped layers are quantised: they hold the work, and lose least."""
    with needs_extra("openvino"):
        import nncf

    def is_wide(node: Any) -> bool:
        if node.get_type_name() not in ("Convolution", "MatMul"):
            return False
        return bool(min(node.get_input_shape(1)[:2]) >= _NARROWEST)

    chosen = np.random.default_rng(0).permutation(len(samples))[:_CALIBRATION_IMAGES]
    data = nncf.Dataset(
        [samples[i] for i in chosen], lambda s: feeds(prepare(s, config).inputs[-1:], config)
    )
    spared = [
        node.get_friendly_name()
        for node in graph.get_ops()
        if not is_wide(node) and node.get_type_name() not in ("Constant", "Parameter", "Result")
    ]
    nncf.set_log_level(logging.ERROR)
    return nncf.quantize(
        graph,
        data,
        preset=nncf.QuantizationPreset.MIXED,
        subset_size=len(chosen),
        ignored_scope=nncf.IgnoredScope(names=spared, validate=False),
    )


def compare(
    exact: Detector, quantised: Detector, samples: Sequence[Sample], classes: Sequence[str]
) -> Effect:
    aps, seconds = [], []
    for detector in (exact, quantised):
        detect_samples(detector, samples[:1], classes)
        began = time.perf_counter()
        found = detect_samples(detector, samples, classes)
        seconds.append(time.perf_counter() - began)
        aps.append(score(samples, found, classes, fitting_limit(samples)).ap)
    return Effect(len(samples), aps[0], aps[1], seconds[0] / seconds[1])
