"""Labelling candidates by their overlap with objects, for both stages.

B images, N candidates (anchors or proposals), G objects.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from frcnn.ops.boxes import area, intersection
from frcnn.ops.dispatch import cpu_kernels, is_eager_cpu
from frcnn.padded import Targets

_OBJECTS_AT_ONCE = 16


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
    measure = cpu_kernels().overlaps if is_eager_cpu(candidates) else _overlaps
    best, index, covered, chosen = measure(candidates, areas, usable, targets)
    positive = (best >= positive_iou) & (best > 0)
    if best_per_object:
        positive |= chosen
    low, high = negative_iou
    # An image without objects has no near misses to prefer, so all of it is background.
    near = (best >= low) | ~(targets.valid & ~targets.ignore).any(1, keepdim=True)
    background = near & (best < high) & (covered < high * areas)
    return Matches(index, positive, usable & background & ~positive)


def _overlaps(
    candidates: Tensor, areas: Tensor, usable: Tensor, targets: Targets
) -> tuple[Tensor, ...]:
    """For each candidate: its best IoU, and the object that gives it.

    Then its area on an ignored region, and whether it is some object's best candidate.
    """
    # Each coordinate in a row of its own lets the overlaps vectorise.
    candidates = candidates.mT.contiguous().mT[:, None]
    best, covered, chosen = (torch.zeros_like(areas) for _ in range(3))
    index = torch.zeros_like(usable, dtype=torch.int64)
    for start in range(0, targets.valid.shape[1], _OBJECTS_AT_ONCE):
        boxes, _, ignore, valid = (t[:, start : start + _OBJECTS_AT_ONCE, None] for t in targets)
        shared = intersection(boxes, candidates) * usable[:, None].float()
        union = area(boxes).abs() + areas[:, None] - shared
        overlap = shared * (valid & ~ignore).float() / union
        covered = torch.maximum(covered, (shared * (valid & ignore).float()).amax(1))
        highest, which = overlap.max(1)
        index = torch.where(highest > best, which + start, index)
        best = torch.maximum(best, highest)
        # Overlaps count as their own marks, so an object that touches nothing marks nothing.
        marks = overlap * (overlap == overlap.amax(2, keepdim=True))
        chosen = torch.maximum(chosen, marks.amax(1))
    return best, index, covered, chosen > 0
