"""Drawing a fixed number of labelled candidates for a loss."""

import torch
from torch import Tensor

from frcnn.ops.matcher import Matches


def sample(matches: Matches, count: int, positive_fraction: float) -> tuple[Tensor, Matches]:
    """Draw up to `count` candidates per image: positives up to their share, then negatives.

    Returns their indices [B, count] and matches. Where candidates ran out, a row is neither.
    """
    positive, negative = matches.positive, matches.negative
    quota = min(int(count * positive_fraction), positive.shape[1])
    noise = torch.rand(positive.shape, device=positive.device)
    lucky = noise.where(positive, -1.0).topk(quota, sorted=False).indices
    positive = positive & torch.zeros_like(positive).scatter(1, lucky, True)
    # Positives outrank every negative, so one top-k needs no count of either.
    rank = noise.where(negative, -1.0) + 3 * positive
    drawn = rank.topk(min(count, positive.shape[1]), sorted=False).indices
    return drawn, Matches(*(t.gather(1, drawn) for t in (matches.best, positive, negative)))
