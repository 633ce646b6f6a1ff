"""The whole detector as one ONNX graph, for any batch and image size."""

import logging
import warnings

import onnx
import torch
from onnxscript import optimizer
from torch import Tensor, nn
from torch.export import Dim

from frcnn.accelerate.folding import folded
from frcnn.checkpoint.description import Description
from frcnn.config import InputConfig
from frcnn.deploy import onnx_ops
from frcnn.models.rcnn import RCNN
from frcnn.padded import PaddedBoxes

OPSET = 18


class _Flat(nn.Module):
    """The detector with plain tensors in and out. A proposal without an area is padding."""

    def __init__(self, model: RCNN) -> None:
        super().__init__()
        self.model = folded(model, torch.device("cpu"))

    def forward(
        self, canvas: Tensor, sizes: Tensor, proposals: Tensor | None = None
    ) -> tuple[Tensor, ...]:
        given = None
        if proposals is not None:
            given = PaddedBoxes.unscored(proposals, proposals[..., 2] > proposals[..., 0])
        floor = torch.tensor(self.model.config.head.min_score)
        return tuple(self.model(canvas, sizes, floor, given))


def to_onnx(model: RCNN) -> onnx.ModelProto:
    settings = model.config.input
    dtype = torch.float32 if settings.resize == "bilinear" else torch.uint8
    height, width = settings.padded(320), settings.padded(448)
    batch = Dim("batch")
    inputs = {
        "canvas": (
            torch.zeros(2, height, width, 3, dtype=dtype),
            {0: batch, 1: Dim.DYNAMIC, 2: Dim.DYNAMIC},
        ),
        "sizes": (torch.tensor([[width, height]] * 2, dtype=torch.float32), {0: batch}),
    }
    if model.rpn is None:
        inputs["proposals"] = torch.ones(2, model.config.search.count, 4), {0: batch}
    for name in ("torch.onnx", "onnxscript", "onnx_ir"):
        logging.getLogger(name).setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):
        program = torch.onnx.export(
            _Flat(model).eval(),
            tuple(example for example, _ in inputs.values()),
            dynamic_shapes=tuple(free for _, free in inputs.values()),
            input_names=list(inputs),
            output_names=PaddedBoxes._fields,
            opset_version=OPSET,
            custom_translation_table={
                torch.ops.frcnn.nms.default: onnx_ops.nms,
                torch.ops.frcnn.pool.default: onnx_ops.pool,
                torch.ops.aten._upsample_bicubic2d_aa.vec: onnx_ops.smooth_bicubic,
            },
            verbose=False,
        )
    assert program is not None
    # A head that several stages share is left with transposed weights, which int8 would pass over.
    optimizer.fold_constants(program.model)
    optimizer.remove_unused_nodes(program.model)
    network = program.model_proto
    for node in network.graph.node:
        del node.metadata_props[:]  # stack traces, with the paths of the exporting computer
    front = _preprocessing(settings, network.ir_version)
    whole = onnx.compose.merge_models(
        front, network, [("front_canvas", "canvas"), ("front_sizes", "sizes")]
    )
    del whole.graph.value_info[:], whole.graph.metadata_props[:]
    whole.producer_name = "frcnn"
    onnx.helper.set_model_props(
        whole, Description(model.config, model.classes, model.held_out).to_metadata()
    )
    return whole


def _preprocessing(settings: InputConfig, ir_version: int) -> onnx.ModelProto:
    """Pad `images`, after resizing them to `size` if the model does its own resizing.

    Runtimes copy along the last axis, so padding whole rows is much faster than padding pixels.
    """
    if settings.resize == "bilinear":
        extra, kind, resize = ", int64[2] size", "float", """
            front_planar = Transpose <perm = [0, 3, 1, 2]> (images)
            front_real = Cast <to = 1> (front_planar)
            front_leading = Shape <end = 2> (front_real)
            front_target = Concat <axis = 0> (front_leading, size)
            front_resized = Resize <mode = "linear"> (front_real, , , front_target)
            front_fitted = Transpose <perm = [0, 2, 3, 1]> (front_resized)"""  # fmt: skip
    else:
        extra, kind, resize = "", "uint8", "front_fitted = Identity (images)"
    return onnx.parser.parse_model(f"""
        <ir_version: {ir_version}, opset_import: ["": {OPSET}]>
        front (uint8[batch, height, width, 3] images{extra})
            => ({kind}[batch, ?, ?, 3] front_canvas, float[batch, 2] front_sizes)
        <
            int64[1] front_multiple = {{{settings.pad_multiple}}},
            int64[1] front_least = {{{settings.padded(1)}}},
            int64[4] front_zeros = {{0, 0, 0, 0}}, int64[2] front_per_step = {{1, 3}},
            int64[3] front_as_rows = {{0, 0, -1}}, int64[4] front_as_pixels = {{0, 0, -1, 3}},
            int64[1] front_two = {{2}}, int64[2] front_swap = {{1, 0}}
        >
        {{
            {resize}
            front_sides = Shape <start = 1, end = 3> (front_fitted)
            front_large = Max (front_sides, front_least)
            front_over = Mod (front_large, front_multiple)
            front_short = Sub (front_multiple, front_over)
            front_gap = Mod (front_short, front_multiple)
            front_full = Add (front_large, front_gap)
            front_margin = Sub (front_full, front_sides)
            front_values = Mul (front_margin, front_per_step)
            front_pads = Concat <axis = 0> (front_zeros, front_values)
            front_rows = Reshape (front_fitted, front_as_rows)
            front_padded = Pad (front_rows, front_pads)
            front_canvas = Reshape (front_padded, front_as_pixels)
            front_turned = Gather (front_sides, front_swap)
            front_size = Cast <to = 1> (front_turned)
            front_batch = Shape <end = 1> (images)
            front_shape = Concat <axis = 0> (front_batch, front_two)
            front_sizes = Expand (front_size, front_shape)
        }}""")
