"""Anchors: A reference boxes at each cell of a map, flattened as (row, column, anchor)."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor


def cell_anchors(
    sizes: Sequence[float], ratios: Sequence[float], stride: int, style: str
) -> Tensor:
    """The first cell's anchors [A, 4], ratio-major."""
    shapes = []
    for ratio in ratios:
        width, height = 1 / math.sqrt(ratio), math.sqrt(ratio)
        if style == "paper":  # rounded on a 16-pixel box, then enlarged
            width = round(16 * width) / 16
            height = round(16 * width * ratio) / 16
        shapes += [(width * size, height * size) for size in sizes]
    half = torch.tensor(shapes) / 2
    corners = torch.cat([-half, half], 1)
    return corners.round() if style == "torchvision" else corners + stride / 2


def anchors_at(index: Tensor, first_cell: Tensor, columns: int, step: tuple[int, int]) -> Tensor:
    """The anchors [..., 4] with the given flat `index`, on a map whose cells are `step` apart."""
    cell = index // len(first_cell)
    row = cell // columns
    x, y = (cell - row * columns) * step[0], row * step[1]
    return first_cell[index % len(first_cell)] + torch.stack([x, y, x, y], -1)
