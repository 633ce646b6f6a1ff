"""bfloat16 for an OpenVINO graph's hidden layers. Scores and boxes stay in float32."""

from typing import Any

import openvino
from openvino import Type
from openvino import opset15 as op

_DENSE = "Convolution", "GroupConvolution", "MatMul"
_POOLING = "ROIAlign", "ROIPooling"
_BETWEEN = (
    *("Add", "Multiply", "Relu", "HSwish", "HardSigmoid", "Gelu"),
    *("MaxPool", "ReduceMean", "Reshape", "Transpose"),
)


def narrow_dense_layers(model: openvino.Model) -> None:
    """Change the types in the graph itself, so that no other step can be affected."""
    nodes = model.get_ordered_ops()
    narrow = _hidden_layers(nodes)
    converted: dict[Any, Any] = {}
    for node in nodes:
        for port in node.inputs():
            source = port.get_source_output()
            if (node in narrow) != (source.get_node() in narrow) and _is_float(source):
                if source not in converted:
                    kind = Type.bf16 if node in narrow else Type.f32
                    converted[source] = op.convert(source, kind).output(0)
                port.replace_source_output(converted[source])
    model.validate_nodes_and_infer_types()


def _hidden_layers(nodes: list[Any]) -> set[Any]:
    """Dense layers and the plain steps after them, as far as they feed another dense layer."""
    feeding: set[Any] = set()
    for node in reversed(nodes):
        if node in feeding or node.get_type_name() in _DENSE:
            # Pooling passes on its map's values, and not those of its boxes.
            feeding.update(_sources(node)[: 1 if node.get_type_name() in _POOLING else None])
    layers: set[Any] = set()
    varying: set[Any] = set()
    for node in nodes:
        kind, sources = node.get_type_name(), varying.intersection(_sources(node))
        if kind in _DENSE or (kind in _BETWEEN and sources and sources <= layers):
            layers.add(node)
        if sources or kind in _DENSE:
            varying.add(node)
    return layers & feeding


def _sources(node: Any) -> list[Any]:
    return [value.get_node() for value in node.input_values() if _is_float(value)]


def _is_float(value: Any) -> bool:
    return value.get_element_type() == Type.f32
