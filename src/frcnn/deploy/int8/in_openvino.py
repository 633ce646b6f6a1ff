"""int8 for OpenVINO, with NNCF."""

import io
import logging
from collections.abc import Sequence
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import nncf
import numpy as np
import openvino
from openvino import opset15 as op

from frcnn.deploy.int8.calibration import NARROWEST, sturdy
from frcnn.inference.engines.exported import Feeds

_ON_MAPS = "Add", "Convolution", "Interpolate", "MaxPool", "Relu"


def quantise(source: Path, inputs: Sequence[Feeds], out: Path) -> None:
    graph = openvino.Core().read_model(source)
    products = (node for node in graph.get_ordered_ops() if node.get_type_name() == "MatMul")
    for product in sturdy(list(filter(_is_wide, products))):
        _as_convolution(product)
    graph = graph.clone()  # without the replaced nodes, which NNCF would still find
    chosen = _worth_quantising(graph.get_ordered_ops())
    spared = [
        node.get_friendly_name()
        for node in graph.get_ops()
        if node not in chosen and node.get_type_name() not in ("Constant", "Parameter", "Result")
    ]
    nncf.set_log_level(logging.ERROR)
    # NNCF imports torch's compiler tools, which remark that there is no CUDA.
    logging.getLogger("torch.utils.cpp_extension").setLevel(logging.ERROR)
    with redirect_stdout(io.StringIO()):  # its progress bars
        quantised = nncf.quantize(
            graph,
            nncf.Dataset(inputs),
            preset=nncf.QuantizationPreset.MIXED,
            subset_size=len(inputs),
            ignored_scope=nncf.Scope(names=spared, validate=False),
        )
    openvino.save_model(quantised, out, compress_to_fp16=False)


def _is_wide(layer: Any) -> bool:
    weights = layer.input_value(1).get_node()
    return weights.get_type_name() == "Constant" and min(list(weights.shape)[:2]) >= NARROWEST


def _as_convolution(product: Any) -> None:
    """Without VNNI, an int8 matrix product is slower than float32, and a convolution faster."""
    rows, weights = product.input_value(0), product.input_value(1).get_node().data
    if not product.get_attributes()["transpose_b"]:
        weights = weights.T
    outputs, inputs = weights.shape
    column = op.transpose(op.reshape(rows, [1, 1, -1, inputs], False), [0, 3, 1, 2])
    kernel = op.constant(np.ascontiguousarray(weights)[..., None, None])
    result = op.transpose(
        op.convolution(column, kernel, [1, 1], [0, 0], [0, 0], [1, 1]), [0, 2, 3, 1]
    )
    leading = op.slice(op.shape_of(rows), [0], [-1], [1])
    shape = op.concat([leading, np.array([outputs], np.int64)], 0)
    product.output(0).replace(op.reshape(result, shape, False).output(0))


def _worth_quantising(nodes: Sequence[Any]) -> set[Any]:
    """Wide, ungrouped layers.

    A ResNet or VGG also bears int8 between its layers, which spares converting every map twice.
    """
    chosen = {node for node in nodes if node.get_type_name() == "Convolution" and _is_wide(node)}
    if any(node.get_type_name() == "GroupConvolution" for node in nodes):
        return chosen
    for node in reversed(nodes):  # each comes after its readers
        readers = {port.get_node() for out in node.outputs() for port in out.get_target_inputs()}
        is_map = node.get_type_name() in _ON_MAPS and len(node.get_output_partial_shape(0)) == 4
        if is_map and readers & chosen:
            chosen.add(node)
    return chosen
