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
from frcnn.inference.engines.exported import Feeds, feeds
from frcnn.inference.inputs import prepare
from frcnn.inference.predictions import detect_samples
from frcnn.metrics.scores import fitting_limit, score

_CALIBRATION_IMAGES = 100
_NARROWEST = 32
_ON_MAPS = "Add", "Convolution", "Interpolate", "MaxPool", "Relu"


class Effect(NamedTuple):
    images: int
    float_ap: float
    int8_ap: float
    speed_up: float


def quantise(graph: Any, config: Config, samples: Sequence[Sample]) -> Any:
    # NNCF's import has torch remark that there is no CUDA.
    logging.getLogger("torch.utils.cpp_extension").setLevel(logging.ERROR)
    with needs_extra("openvino"):
        import nncf

    def typical_input(sample: Sample) -> Feeds:
        image = prepare(sample, config)
        return feeds([image.cut(image.tiles[-1]) if image.cut else image.whole], config)

    chosen = np.random.default_rng(0).permutation(len(samples))[:_CALIBRATION_IMAGES]
    data = nncf.Dataset([samples[i] for i in chosen], typical_input)
    quantised = _worth_quantising(graph.get_ordered_ops())
    spared = [
        node.get_friendly_name()
        for node in graph.get_ops()
        if node not in quantised and node.get_type_name() not in ("Constant", "Parameter", "Result")
    ]
    nncf.set_log_level(logging.ERROR)
    return nncf.quantize(
        graph,
        data,
        preset=nncf.QuantizationPreset.MIXED,
        subset_size=len(chosen),
        ignored_scope=nncf.IgnoredScope(names=spared, validate=False),
    )


def _worth_quantising(nodes: Sequence[Any]) -> set[Any]:
    """Wide, ungrouped layers, which hold the work and lose least.

    A ResNet or VGG also bears int8 between its layers, which spares converting every map twice.
    """
    chosen = {
        node
        for node in nodes
        if node.get_type_name() in ("Convolution", "MatMul")
        and min(node.get_input_shape(1)[:2]) >= _NARROWEST
    }
    if any(node.get_type_name() == "GroupConvolution" for node in nodes):
        return chosen
    for node in reversed(nodes):  # each comes after its readers
        readers = {port.get_node() for out in node.outputs() for port in out.get_target_inputs()}
        is_map = node.get_type_name() in _ON_MAPS and len(node.get_output_partial_shape(0)) == 4
        if is_map and readers & chosen:
            chosen.add(node)
    return chosen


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
