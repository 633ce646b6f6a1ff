"""Truncated SVD of the head's fully connected layers, which trades a little accuracy for speed."""

from collections.abc import Sequence

import torch
from torch import Tensor

from frcnn.config import override
from frcnn.errors import SettingsError
from frcnn.models.rcnn import RCNN


def factorise(weight: Tensor, rank: int) -> tuple[Tensor, Tensor]:
    """ΣVᵀ [rank, in] and U [out, rank], whose product best approximates `weight`."""
    # U holds the top eigenvectors of W Wᵀ, which is far smaller than fc6 itself.
    u = torch.linalg.eigh((weight @ weight.T).double()).eigenvectors[:, -rank:].flip(1).float()
    return u.T @ weight, u


@torch.no_grad()
def compress(model: RCNN, ranks: Sequence[int] | None = None) -> RCNN:
    """A copy with each hidden layer as two thin ones.

    The default ranks are the paper's 1,024 and 256, or a quarter of a narrower layer's width.
    """
    head = model.config.head
    if head.ranks:
        raise SettingsError("This model is already compressed. Start from the original.")
    ranks = ranks or [
        min(paper, max(width // 4, 1))
        for paper, width in zip((1024, 256), head.widths, strict=False)
    ]
    if len(ranks) != len(head.widths) or not all(
        0 < r <= w for r, w in zip(ranks, head.widths, strict=True)
    ):
        raise SettingsError(
            f"Give a rank for each layer, from 1 up to its width: {list(head.widths)}."
        )
    state = model.state_dict()
    for stage in range(len(model.heads)):
        for number, rank in enumerate(ranks):
            layer = f"heads.{stage}.hidden.{number}"
            state[f"{layer}.0.weight"], state[f"{layer}.1.weight"] = factorise(
                state.pop(f"{layer}.weight"), rank
            )
            state[f"{layer}.1.bias"] = state.pop(f"{layer}.bias")
    compressed = RCNN(override(model.config, {"head": {"ranks": list(ranks)}}), model.classes)
    compressed.load_state_dict(state)
    compressed.held_out = model.held_out
    return compressed.eval()
