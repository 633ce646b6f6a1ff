"""The multi-task loss, for both stages: classification plus box regression.

Rows are sampled candidates [B, N]. Each term is a sum over them, divided by their number.
"""

import torch
from torch import Tensor
from torch.nn import functional as F

from frcnn.config import BoxLoss
from frcnn.ops.boxes import decode, encode, generalised_iou
from frcnn.ops.matcher import Matches

_HINT_WEIGHT = 3.0


def _per_sampled(losses: Tensor, counted: Tensor, matches: Matches) -> Tensor:
    sampled = (matches.positive | matches.negative).sum()
    return losses.where(counted, 0.0).sum() / sampled.clamp(min=1)


def objectness_loss(logits: Tensor, matches: Matches) -> Tensor:
    """Log loss over object and background. A two-way softmax is a sigmoid of the difference."""
    losses = F.binary_cross_entropy_with_logits(logits, matches.positive.float(), reduction="none")
    return _per_sampled(losses, matches.positive | matches.negative, matches)


def class_loss(
    logits: Tensor,
    labels: Tensor,
    certainty: Tensor,
    matches: Matches,
    unasked: Tensor | None = None,
) -> Tensor:
    """Log loss over `logits` [B, N, 1 + K], background first.

    A positive's target gives `certainty` to its label and the rest to the background. For a
    negative, the classes that its image leaves `unasked` [B, K] are as good as the background.
    """
    surprise = -logits.log_softmax(2)
    share = certainty.where(matches.positive, 0.0)
    of_label = surprise.gather(2, labels[..., None] + 1)[..., 0]
    of_background = surprise[..., 0]
    if unasked is not None:
        allowed = F.pad(unasked[:, None] & matches.negative[..., None], (1, 0), value=True)
        of_background = -surprise.neg().where(allowed, -torch.inf).logsumexp(2)
    losses = share * of_label + (1 - share) * of_background
    return _per_sampled(losses, matches.positive | matches.negative, matches)


def box_loss(
    offsets: Tensor,
    references: Tensor,
    objects: Tensor,
    matches: Matches,
    config: BoxLoss,
    unit: Tensor | float = 1.0,
) -> Tensor:
    """How far `offsets` are from taking positive `references` to their `objects`, in `unit`s."""
    if config.kind == "giou":
        losses = 1 - generalised_iou(decode(offsets, references), objects)
    else:
        error = (offsets - encode(objects, references)) / unit
        zero = torch.zeros_like(error)
        losses = F.smooth_l1_loss(error, zero, reduction="none", beta=config.beta).sum(2)
    return config.weight * _per_sampled(losses, matches.positive, matches)


def hint_loss(features: Tensor, hints: Tensor, reader: Tensor) -> Tensor:
    """The share of a teacher's `hints` [B, D, h, w] that `reader` [C + 1, D] misses in `features`.

    Cells without hints, which are all zero, do not count.
    """
    wanted = F.adaptive_avg_pool2d(hints, (features.shape[2], features.shape[3]))
    wanted = wanted.permute(0, 2, 3, 1)
    read = (features.permute(0, 2, 3, 1) @ reader[1:]).float() + reader[0]
    missed = (read - wanted).square() * wanted.any(3, keepdim=True)
    return _HINT_WEIGHT * missed.sum() / wanted.square().sum().clamp(min=1e-6)
