"""Labelling candidates by their overlap with objects, for both stages.

B images, N candidates (anchors or proposals), G objects.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from frcnn.ops.boxes import area
from frcnn.ops.dispatch import operator, with_kernels
from frcnn.padded import Targets

_RESULTS = torch.float32, torch.int64, torch.float32, torch.bool


class Matches(NamedTuple):
    best: Tensor  # [B, N], the index of each candidate's best object
    positive: Tensor  # [B, N]
    negative: Tensor  # [B, N]


def match(
    candidates: Tensor,
    usable: Tensor,
    targets: Targets,
    positive_iou: float,
    negative_iou: tuple[float, float],
    *,
    best_per_object: bool = False,
) -> Matches:
    """Label the `usable` [B, N] ones among `candidates` [B, N, 4]. The rest are neither.

    So is background that lies mostly on an ignored region. Memory does not grow with G.
    """
    areas = area(candidates).clamp(min=1e-6)
    objects = targets.boxes, targets.ignore, targets.valid
    best, index, covered, chosen = overlaps(candidates, areas, usable, *objects)
    positive = (best >= positive_iou) & (best > 0)
    if best_per_object:
        positive |= chosen
    low, high = negative_iou
    # An image without objects has no near misses to prefer, so all of it is background.
    near = (best >= low) | ~(targets.valid & ~targets.ignore).any(1, keepdim=True)
    background = near & (best < high) & (covered < high * areas)
    return Matches(index, positive, usable & background & ~positive)


@operator
def overlaps(
    candidates: Tensor, areas: Tensor, usable: Tensor, boxes: Tensor, ignore: Tensor, valid: Tensor
) -> list[Tensor]:
    """For each candidate: its best IoU, and the object that gives it.

    Then its area on an ignored region, and whether it is some object's best candidate.
    """
    given = candidates, areas, usable, boxes, ignore, valid
    return with_kernels(usable.device, lambda kernels: kernels.overlaps(_RESULTS, *given))


@torch.library.register_fake("frcnn::overlaps")
def _(
    candidates: Tensor, areas: Tensor, usable: Tensor, boxes: Tensor, ignore: Tensor, valid: Tensor
) -> list[Tensor]:
    return [usable.new_empty(usable.shape, dtype=kind) for kind in _RESULTS]
