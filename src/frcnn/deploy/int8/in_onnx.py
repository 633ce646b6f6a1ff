"""int8 for ONNX Runtime, as standard QuantizeLinear and DequantizeLinear pairs."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import onnx
from onnxruntime import quantization
from onnxruntime.quantization.quant_utils import add_pre_process_metadata

from frcnn.deploy.int8.calibration import NARROWEST, sturdy
from frcnn.inference.engines.exported import Feeds


class _Reader(quantization.CalibrationDataReader):
    def __init__(self, inputs: Sequence[Feeds]) -> None:
        self._inputs = iter(inputs)

    def get_next(self) -> Feeds | None:
        return next(self._inputs, None)


def quantise(source: Path, inputs: Sequence[Feeds], out: Path) -> None:
    model = onnx.load(source)
    add_pre_process_metadata(model)  # the exporter has already folded and simplified it
    chosen = _worth_quantising(model.graph)
    # Hardswish is zero below -3, so no steps are spent there.
    floors = {
        node.input[0]: [{"rmin": np.array(-3, np.float32)}]
        for node in model.graph.node
        if node.op_type == "HardSwish"
    }
    with np.errstate(invalid="ignore"):  # it also measures sums that hold -inf, and uses none
        quantization.quantize_static(
            model,
            out,
            _Reader(inputs),
            op_types_to_quantize=list({node.op_type for node in chosen}),
            nodes_to_quantize=[node.name for node in chosen],
            activation_type=quantization.QuantType.QUInt8,
            per_channel=True,
            reduce_range=True,  # without VNNI, sums of full eight-bit products saturate
            extra_options={
                "CalibMovingAverage": True,
                "OpTypesToExcludeOutputQuantization": ["MatMul"],
                "TensorQuantOverrides": floors,
            },
        )


def _worth_quantising(graph: onnx.GraphProto) -> list[onnx.NodeProto]:
    """Wide, ungrouped layers, and the sums and ReLUs that only such layers feed."""
    weights = {tensor.name: tensor.dims for tensor in graph.initializer}

    def is_wide(node: onnx.NodeProto, kind: str) -> bool:
        return node.op_type == kind and min(weights.get(node.input[1], [0])[:2]) >= NARROWEST

    chosen = list(sturdy([node for node in graph.node if is_wide(node, "MatMul")]))
    maps: set[str] = set()
    for node in graph.node:
        joins = node.op_type in ("Add", "Relu") and maps.issuperset(node.input)
        if joins or is_wide(node, "Conv"):
            chosen.append(node)
            maps.update(node.output)
    return chosen
