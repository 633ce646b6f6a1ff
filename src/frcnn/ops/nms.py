"""Non-maximum suppression over many lists at once.

B images, L lists in each (pyramid levels or classes), N boxes in each list.
"""

import torch
from torch import Tensor

from frcnn.config import HeadConfig
from frcnn.ops.boxes import iou, take
from frcnn.ops.dispatch import is_eager_cpu, operator, with_kernels
from frcnn.padded import PaddedBoxes


@operator
def nms(boxes: Tensor, scores: Tensor, threshold: float, limit: int) -> Tensor:
    """Indices [L, limit] of the survivors among `boxes` [L, N, 4], best first, then -1.

    A score of -inf marks an absent box. Equal scores keep their order.
    """
    return with_kernels(boxes.device, lambda kernels: kernels.nms(boxes, scores, threshold, limit))


@torch.library.register_fake("frcnn::nms")
def _(boxes: Tensor, scores: Tensor, threshold: float, limit: int) -> Tensor:
    return boxes.new_empty((boxes.shape[0], limit), dtype=torch.int64)


def suppress(boxes: Tensor, scores: Tensor, threshold: float, limit: int) -> PaddedBoxes:
    """Run NMS within each list of `boxes` [B, L, N, 4], and keep each image's best `limit`.

    The result's labels say which list each box came from.
    """
    batch, lists, length = scores.shape
    each = min(limit, length)
    kept = nms(boxes.flatten(0, 1), scores.flatten(0, 1), threshold, each).view(batch, lists, each)
    index = kept.clamp(min=0)
    survivors = scores.gather(2, index).where(kept >= 0, -torch.inf)
    best, order = _top(survivors.flatten(1), min(limit, lists * each))
    labels = order // each
    picked = take(boxes.flatten(1, 2), labels * length + index.flatten(1).gather(1, order))
    valid = best > -torch.inf
    return PaddedBoxes(picked.where(valid[..., None], 0.0), best.where(valid, 0.0), labels, valid)


def soft_suppress(
    boxes: Tensor, scores: Tensor, config: HeadConfig, min_score: Tensor
) -> PaddedBoxes:
    """`suppress`, and then Soft-NMS on its survivors if the head asks for it.

    Every better box takes its toll at once, rather than in turns, so no loop is needed.
    """
    limit = config.max_detections
    if not config.soft_sigma:
        return suppress(boxes, scores, config.nms_iou, limit)
    # Near-duplicates survive the first step, so it needs more room. The second is quadratic in it.
    room = max(limit, min(3 * limit, 1500))
    found = trim(suppress(boxes, scores, config.nms_iou, room))
    rivals = found.labels[:, :, None] == found.labels[:, None]
    overlap = (iou(found.boxes[:, :, None], found.boxes[:, None]) * rivals).triu(1)
    lowered = found.scores * torch.exp(-overlap.square().sum(1) / config.soft_sigma)
    best, order = _top(lowered, min(limit, lowered.shape[1]))
    return PaddedBoxes(
        take(found.boxes, order), best, found.labels.gather(1, order), best > min_score
    )


def vote(found: PaddedBoxes, boxes: Tensor, scores: Tensor, sigma: float) -> PaddedBoxes:
    """Move each of `found` to a weighted mean of its own list in `boxes` [B, L, N, 4].

    A box weighs score² × exp(-(1 - IoU)² / σ). Their errors differ, so the mean is closer than
    the best-scored box alone.
    """
    found = trim(found)
    voters = take(boxes.flatten(2), found.labels).unflatten(2, (-1, 4))
    overlap = iou(found.boxes[:, :, None], voters)
    weights = take(scores, found.labels).square() * torch.exp(-(1 - overlap).square() / sigma)
    weights = weights.where(overlap > 0.5, 0.0)[..., None]
    # Summing shifts leaves a box that has no weight, such as padding, where it is.
    shift = (weights * (voters - found.boxes[:, :, None])).sum(2) / weights.sum(2).clamp(min=1e-30)
    return PaddedBoxes(found.boxes + shift, found.scores, found.labels, found.valid)


def _top(scores: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """Top-k. Saturated scores tie, and the CPU's own top-k would pick among them arbitrarily."""
    if is_eager_cpu(scores):
        best, order = scores.sort(dim=1, descending=True, stable=True)
        return best[:, :count], order[:, :count]
    return scores.topk(count)


def trim(padded: PaddedBoxes) -> PaddedBoxes:
    """On the CPU, where padding costs real time, drop the trailing rows that no image uses."""
    if not is_eager_cpu(padded.valid):
        return padded
    # Each new length costs the head's layers a set-up, so lengths go in steps.
    used = padded.valid.any(0).nonzero()
    count = (int(used[-1]) // 16 + 1) * 16 if len(used) else 16
    return PaddedBoxes(*(field[:, :count] for field in padded))
