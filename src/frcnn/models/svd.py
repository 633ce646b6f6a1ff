"""Truncated SVD of the head's fully connected layers, which trades a little accuracy for speed."""

from collections.abc import Sequence
from functools import reduce

import torch
from torch import Tensor, nn

from frcnn.config import override
from frcnn.errors import SettingsError
from frcnn.models.rcnn import RCNN


def factorise(weight: Tensor, rank: int) -> tuple[Tensor, Tensor]:
    """ΣVᵀ [rank, in] and U [out, rank], whose product best approximates `weight`."""
    # U holds the top eigenvectors of W Wᵀ, which is far smaller than fc6 itself.
    u = torch.linalg.eigh((weight @ weight.T).double()).eigenvectors[:, -rank:].flip(1).float()
    return u.T @ weight, u


def hidden_layers(model: RCNN) -> list[nn.Module]:
    """fc6, fc7 and so on, of one head after another."""
    return [layer for head in model.heads for layer in head.get_submodule("hidden").children()]


def linear_parts(layer: nn.Module) -> list[nn.Linear]:
    """A head's hidden layer, or its two thin halves."""
    return [part for part in layer.modules() if isinstance(part, nn.Linear)]


@torch.no_grad()
def assign(layer: nn.Module, weight: Tensor, bias: Tensor) -> None:
    """Give a head's hidden `layer` that `weight` and `bias`, as nearly as its rank allows."""
    parts = linear_parts(layer)
    factors = factorise(weight, parts[0].out_features) if len(parts) > 1 else [weight]
    for part, factor in zip(parts, factors, strict=True):
        part.weight.copy_(factor)
    parts[-1].bias.copy_(bias)


@torch.no_grad()
def compress(model: RCNN, ranks: Sequence[int] | None = None) -> RCNN:
    """A copy with each hidden layer as two thin ones.

    The default ranks are the paper's 1,024 and 256, or a quarter of a narrower layer's width.
    """
    head = model.config.head
    if head.ranks and not ranks:
        raise SettingsError(
            f"This model is already compressed. Give ranks below its {list(head.ranks)}."
        )
    limits = head.ranks or head.widths
    ranks = ranks or [
        min(paper, max(width // 4, 1)) for paper, width in zip((1024, 256), limits, strict=False)
    ]
    if len(ranks) != len(limits) or not all(
        0 < rank <= limit for rank, limit in zip(ranks, limits, strict=True)
    ):
        bound = "present rank" if head.ranks else "width"
        raise SettingsError(
            f"Give a rank for each layer, from 1 up to its {bound}: {list(limits)}."
        )
    compressed = RCNN(override(model.config, {"head": {"ranks": list(ranks)}}), model.classes)
    state = compressed.state_dict()
    for name, value in model.state_dict().items():
        if not (name.startswith("heads.") and ".hidden." in name):
            state[name].copy_(value)
    for old, new in zip(hidden_layers(model), hidden_layers(compressed), strict=True):
        parts = linear_parts(old)
        assign(new, reduce(torch.matmul, [part.weight for part in parts[::-1]]), parts[-1].bias)
    compressed.held_out = model.held_out
    return compressed.eval()
