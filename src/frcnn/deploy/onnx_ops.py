"""Our two operators, and one of torch's, in ONNX operators that every runtime has."""

from collections.abc import Sequence
from functools import reduce
from typing import Any

from onnx import TensorProto
from onnxscript import opset18 as op

Value = Any


def _ints(*values: int) -> Value:
    return op.Constant(value_ints=list(values))


def _int(value: int) -> Value:
    return op.Constant(value_int=value)


def _counting(length: Value) -> Value:
    return op.Range(_int(0), op.Squeeze(length), _int(1))


def nms(boxes: Value, scores: Value, threshold: float, limit: int) -> Value:
    picks = op.NonMaxSuppression(
        boxes,
        op.Unsqueeze(scores, _ints(1)),
        _ints(limit),
        op.Constant(value_floats=[threshold]),
        op.Constant(value_floats=[-1e30]),
    )
    # The picks come list by list, best first. A pick's rank is its distance from its list's first.
    owner, index = op.Gather(picks, _int(0), axis=1), op.Gather(picks, _int(2), axis=1)
    lists, ones = op.Shape(scores, end=1), op.Expand(_int(1), op.Shape(owner))
    counts = op.ScatterElements(op.Expand(_int(0), lists), owner, ones, reduction="add")
    first = op.CumSum(counts, _int(0), exclusive=1)
    rank = op.Sub(_counting(op.Shape(owner)), op.Gather(first, owner))
    kept = op.Expand(_int(-1), op.Mul(lists, _ints(limit)))
    kept = op.ScatterElements(kept, op.Add(op.Mul(owner, _int(limit)), rank), index)
    return op.Reshape(kept, _ints(-1, limit))


def pool(
    maps: Sequence[Value], boxes: Value, levels: Value, rows: int, columns: int, samples: int
) -> Value:
    """Each level pools only its own boxes. Padding, at level -1, repeats the first row."""
    flat_boxes, flat_levels = op.Reshape(boxes, _ints(-1, 4)), op.Reshape(levels, _ints(-1))
    pieces, places = [], []
    for level, features in enumerate(maps):
        chosen = op.Reshape(op.NonZero(op.Equal(flat_levels, _int(level))), _ints(-1))
        chosen = op.Concat(
            _ints(0), chosen, axis=0
        )  # a spare row, as runtimes mishandle having none
        image, own = op.Div(chosen, op.Shape(levels, start=1)), op.Gather(flat_boxes, chosen)
        planar = op.Transpose(features, perm=[0, 3, 1, 2])
        if samples:
            centred = op.Add(own, op.Constant(value_float=0.5))
            piece = op.RoiAlign(
                planar,
                centred,
                image,
                output_height=rows,
                output_width=columns,
                sampling_ratio=samples,
            )
        else:
            numbered = op.Concat(
                op.Unsqueeze(op.Cast(image, to=TensorProto.FLOAT), _ints(1)), own, axis=1
            )
            piece = op.MaxRoiPool(planar, numbered, pooled_shape=[rows, columns])
        pieces.append(op.Transpose(piece, perm=[0, 2, 3, 1]))
        places += [op.Shape(flat_levels), op.Slice(chosen, _ints(1), _ints(2**31 - 1))]
    order = op.Concat(*places, axis=0)
    slots = op.Expand(_int(0), op.Add(op.Shape(flat_levels), _ints(1)))
    inverse = op.Slice(
        op.ScatterElements(slots, order, _counting(op.Shape(order))), _ints(0), _ints(-1)
    )
    return op.Gather(op.Concat(*pieces, axis=0), op.Reshape(inverse, op.Shape(levels)))


def smooth_bicubic(
    maps: Value, size: Sequence[Value], align_corners: bool, scales: None = None
) -> Value:
    """torch's antialiased bicubic resize, which fits a transformer's position embeddings.

    OpenVINO reads Resize without its antialiasing, so each axis is a matrix product instead.
    """
    rows, columns = (
        _bicubic_weights(old, new) for old, new in zip(maps.shape[2:], size, strict=True)
    )
    tall = op.MatMul(op.Transpose(maps, perm=[0, 1, 3, 2]), rows)
    return op.MatMul(op.Transpose(tall, perm=[0, 1, 3, 2]), columns)


def _bicubic_weights(old: int, new: Value) -> Value:
    """[old, new]: Keys' kernel with a = -0.5, widened where it shrinks."""

    def real(value: float) -> Value:
        return op.Constant(value_float=float(value))

    def cubic(x: Value, *coefficients: float) -> Value:
        return reduce(lambda total, c: op.Add(op.Mul(total, x), c), map(real, coefficients))

    length = op.Cast(op.Squeeze(new), to=TensorProto.FLOAT)
    step = op.Div(real(old), length)
    centres = op.Mul(op.Range(real(0.5), length, real(1)), step)
    sources = op.Unsqueeze(op.Constant(value_floats=[n + 0.5 for n in range(old)]), _ints(1))
    distance = op.Div(op.Abs(op.Sub(sources, centres)), op.Max(step, real(1)))
    near, far = cubic(distance, 1.5, -2.5, 0, 1), cubic(op.Min(distance, real(2)), -0.5, 2.5, -4, 2)
    weights = op.Where(op.Less(distance, real(1)), near, far)
    return op.Div(weights, op.ReduceSum(weights, _ints(0)))
