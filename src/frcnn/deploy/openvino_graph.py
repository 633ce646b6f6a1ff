"""From the ONNX graph to an OpenVINO one."""

from pathlib import Path

import openvino
from openvino import opset15 as op

from frcnn.checkpoint.description import Description
from frcnn.models.rcnn import RCNN


def write_openvino(onnx_file: Path, model: RCNN) -> Path:
    """Convert the ONNX file of `model` to an .xml and a .bin beside it. Returns the .xml."""
    graph, config = openvino.Core().read_model(onnx_file), model.config
    if config.pyramid and not config.pyramid.smooth:
        # After the pyramid's sum, RoIAlign falls back to a planar layout that is several times
        # slower. A pooling that changes nothing gives it the vectorised one.
        for node in graph.get_ops():
            if node.get_type_name() == "ROIAlign":
                same = op.max_pool(node.input_value(0), [1, 1], [1, 1], [0, 0], [0, 0], [1, 1])
                node.input(0).replace_source_output(same.output(0))
    for key, value in Description(config, model.classes, model.held_out).to_metadata().items():
        graph.set_rt_info(value, ["frcnn", key])
    openvino.save_model(graph, path := onnx_file.with_suffix(".xml"), compress_to_fp16=False)
    return path
