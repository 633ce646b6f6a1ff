"""The tensor records. Every shape is fixed, and `valid` alone marks padding.

B images, N boxes, G labelled objects. Boxes are continuous float32 x1, y1, x2, y2.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor


class PaddedBoxes(NamedTuple):
    boxes: Tensor  # [B, N, 4]
    scores: Tensor  # [B, N]
    labels: Tensor  # [B, N]
    valid: Tensor  # [B, N]

    @staticmethod
    def unscored(boxes: Tensor, valid: Tensor) -> "PaddedBoxes":
        return PaddedBoxes(boxes, valid.float(), torch.zeros_like(valid, dtype=torch.int64), valid)


class Targets(NamedTuple):
    boxes: Tensor  # [B, G, 4]
    labels: Tensor  # [B, G]
    ignore: Tensor  # [B, G], crowd and difficult regions
    valid: Tensor  # [B, G]


class Batch(NamedTuple):
    images: Tensor  # [B, H, W, 3] uint8, each in the top left corner
    sizes: Tensor  # [B, 2] float32, the true width and height
    targets: Targets
    proposals: PaddedBoxes | None = None
    unasked: Tensor | None = None  # [B, K], the classes that an image may hold unlabelled
    hints: Tensor | None = None  # [B, D, h, w], a teacher's features; zero where it has none
    trunk: "Batch | None" = None  # other views, for the trunk's branch


def stack_padded(rows: Sequence[np.ndarray]) -> tuple[Tensor, Tensor]:
    """Stack rows of unequal lengths, with their mask. Capacities double, so few shapes occur."""
    lengths = np.array([len(row) for row in rows])
    capacity = max(16, 1 << (int(lengths.max()) - 1).bit_length())
    valid = np.arange(capacity) < lengths[:, None]
    stacked = np.zeros((*valid.shape, *rows[0].shape[1:]), rows[0].dtype)
    stacked[valid] = np.concatenate(rows)
    return torch.from_numpy(stacked), torch.from_numpy(valid)
