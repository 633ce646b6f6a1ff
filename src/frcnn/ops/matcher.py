"""Labelling candidates by their overlap with objects, for both stages.

B images, N candidates (anchors or proposals), G objects.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from frcnn.ops.boxes import area, intersection
from frcnn.ops.dispatch import is_eager_cpu, used_length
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
    if is_eager_cpu(candidates) and len(candidates) > 1:
        # One image at a time stays in the cache and skips the padding that other images need.
        rules = positive_iou, negative_iou
        singles = [
            match(
                boxes[None], mask[None], _only(targets, i), *rules, best_per_object=best_per_object
            )
            for i, (boxes, mask) in enumerate(zip(candidates, usable, strict=True))
        ]
        return Matches(*map(torch.cat, zip(*singles, strict=True)))

    # Each coordinate in a row of its own lets the overlaps vectorise.
    candidates = candidates.mT.contiguous().mT[:, None]
    own_area = area(candidates).clamp(min=1e-6)
    best = torch.zeros_like(usable, dtype=torch.float32)
    index = torch.zeros_like(usable, dtype=torch.int64)
    covered, chosen = torch.zeros_like(best), torch.zeros_like(best)
    for start in range(0, targets.valid.shape[1], _OBJECTS_AT_ONCE):
        boxes, _, ignore, valid = (t[:, start : start + _OBJECTS_AT_ONCE, None] for t in targets)
        shared = intersection(boxes, candidates) * usable[:, None].float()
        overlap = shared * (valid & ~ignore).float() / (area(boxes).abs() + own_area - shared)
        covered = torch.maximum(covered, (shared * (valid & ignore).float()).amax(1))
        highest, which = overlap.max(1)
        index = torch.where(highest > best, which + start, index)
        best = torch.maximum(best, highest)
        if best_per_object:
            # Overlaps count as their own marks, so an object that touches nothing marks nothing.
            marks = overlap * (overlap == overlap.amax(2, keepdim=True))
            chosen = torch.maximum(chosen, marks.amax(1))
    positive = ((best >= positive_iou) & (best > 0)) | (chosen > 0)
    low, high = negative_iou
    # An image without objects has no near misses to prefer, so all of it is background.
    near = (best >= low) | ~(targets.valid & ~targets.ignore).any(1, keepdim=True)
    background = near & (best < high) & (covered < high * own_area[:, 0])
    return Matches(index, positive, usable & background & ~positive)


def _only(targets: Targets, image: int) -> Targets:
    """One image's targets, without their trailing padding."""
    count = used_length(targets.valid[image])
    return Targets(*(field[image, None, :count] for field in targets))
