"""From the ONNX graph to an OpenVINO one."""

from collections.abc import Mapping
from pathlib import Path

import openvino
from openvino import opset15 as op

from frcnn.config import Config


def to_openvino(onnx_file: Path, config: Config) -> openvino.Model:
    graph = openvino.Core().read_model(onnx_file)
    if config.pyramid and not config.pyramid.smooth:
        # After the pyramid's sum, RoIAlign falls back to a planar layout that is several times
        # slower. A pooling that changes nothing gives it the vectorised one.
        for node in graph.get_ops():
            if node.get_type_name() == "ROIAlign":
                same = op.max_pool(node.input_value(0), [1, 1], [1, 1], [0, 0], [0, 0], [1, 1])
                node.input(0).replace_source_output(same.output(0))
    return graph


def save_openvino(graph: openvino.Model, metadata: Mapping[str, str], path: Path) -> Path:
    for key, value in metadata.items():
        graph.set_rt_info(value, ["frcnn", key])
    openvino.save_model(graph, path, compress_to_fp16=False)
    return path
