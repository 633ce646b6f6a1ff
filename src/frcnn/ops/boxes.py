"""Box geometry. Boxes are [..., 4] as x1, y1, x2, y2, and leading dimensions broadcast."""

import math

import torch
from torch import Tensor

_MAX_LOG_SCALE = math.log(1000 / 16)
_TINY = 1e-6


def area(boxes: Tensor) -> Tensor:
    return (boxes[..., 2] - boxes[..., 0]) * (boxes[..., 3] - boxes[..., 1])


def shortest_side(boxes: Tensor) -> Tensor:
    return torch.minimum(boxes[..., 2] - boxes[..., 0], boxes[..., 3] - boxes[..., 1])


def intersection(a: Tensor, b: Tensor) -> Tensor:
    width = torch.minimum(a[..., 2], b[..., 2]) - torch.maximum(a[..., 0], b[..., 0])
    height = torch.minimum(a[..., 3], b[..., 3]) - torch.maximum(a[..., 1], b[..., 1])
    return width.relu() * height.relu()


def iou(a: Tensor, b: Tensor) -> Tensor:
    shared = intersection(a, b)
    return shared / (area(a) + area(b) - shared).clamp(min=_TINY)


def generalised_iou(a: Tensor, b: Tensor) -> Tensor:
    shared = intersection(a, b)
    union = (area(a) + area(b) - shared).clamp(min=_TINY)
    sides = torch.maximum(a[..., 2:], b[..., 2:]) - torch.minimum(a[..., :2], b[..., :2])
    hull = (sides[..., 0] * sides[..., 1]).clamp(min=_TINY)
    return shared / union - (hull - union) / hull


def clip(boxes: Tensor, sizes: Tensor) -> Tensor:
    """Clip `boxes` [B, N, 4] to their images' `sizes` [B, 2]."""
    return torch.minimum(boxes.clamp(min=0), torch.cat([sizes, sizes], 1)[:, None])


def _centre_and_size(boxes: Tensor) -> tuple[Tensor, Tensor]:
    size = boxes[..., 2:] - boxes[..., :2]
    return boxes[..., :2] + 0.5 * size, size


def encode(boxes: Tensor, references: Tensor) -> Tensor:
    """The papers' offsets tx, ty, tw, th that take `references` to `boxes`. Always finite."""
    centre, size = _centre_and_size(boxes)
    origin, scale = _centre_and_size(references)
    scale = scale.clamp(min=_TINY)
    return torch.cat([(centre - origin) / scale, (size.clamp(min=_TINY) / scale).log()], -1)


def decode(offsets: Tensor, references: Tensor) -> Tensor:
    """Apply offsets to `references`: the inverse of `encode`."""
    origin, scale = _centre_and_size(references)
    centre = offsets[..., :2] * scale + origin
    half = 0.5 * offsets[..., 2:].clamp(max=_MAX_LOG_SCALE).exp() * scale
    return torch.cat([centre - half, centre + half], -1)


def take(values: Tensor, index: Tensor) -> Tensor:
    """Pick rows of `values` [B, N, D] by `index` [B, M]."""
    return values.gather(1, index[..., None].expand(-1, -1, values.shape[2]))
