"""The Fast R-CNN head: a pooled region in, K + 1 scores and 4K offsets out."""

from itertools import pairwise
from typing import ClassVar

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from frcnn.config import HeadConfig
from frcnn.models.conv import Conv
from frcnn.ops.sparse import SparseLinear

OUTPUT_LAYERS = "score", "offset", "salience", "classify"
"""The names of the last layers, in the RPN too."""


class BoxHead(nn.Module):
    offset_mean: Tensor
    offset_std: Tensor
    per_class: ClassVar[dict[str, int]] = {
        "score": 1,
        "offset": 0,
        "offset_mean": 0,
        "offset_std": 0,
    }
    """The parts with rows for each class, and how many rows of the background's come first."""

    def __init__(self, channels: int, classes: int, config: HeadConfig, stage: int = 0) -> None:
        super().__init__()
        self.dropout = config.dropout
        self.convs = nn.Sequential(
            *(
                Conv.centred(channels, channels, 3, norm=True, activation="relu")
                for _ in range(config.convs)
            )
        )
        shapes = list(pairwise([channels * config.grid[0] * config.grid[1], *config.widths]))
        ranks = config.ranks or [0] * len(shapes)
        # Max pooling serves the papers' networks, whose maps come straight from a ReLU.
        self.hidden = nn.ModuleList(
            _hidden_layer(*shape, rank, by_input=number == 0 and config.pooling == "max")
            for number, (shape, rank) in enumerate(zip(shapes, ranks, strict=True))
        )
        self.score = nn.Linear(config.widths[-1], 1 + classes)
        self.offset = nn.Linear(config.widths[-1], 4 * classes)
        # The regressor works in normalised units. Later cascade stages make smaller corrections.
        std = torch.tensor(config.offset_std).repeat(classes, 1) / (stage + 1)
        self.register_buffer("offset_mean", torch.zeros_like(std))
        self.register_buffer("offset_std", std)
        for conv in self.convs:
            nn.init.kaiming_normal_(conv.get_parameter("weight"), nonlinearity="relu")
        self.reset_outputs()

    def reset_outputs(self) -> None:
        for layer, std in ((self.score, 0.01), (self.offset, 0.001)):
            nn.init.normal_(layer.weight, std=std)
            nn.init.zeros_(layer.bias)

    def forward(self, pooled: Tensor, gist: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """From [B, N, rows, columns, C] to logits [B, N, 1 + K] and offsets [B, N, K, 4]."""
        x = self._describe(pooled)
        return self.score(x).float(), self._regress(x)

    def _describe(self, pooled: Tensor) -> Tensor:
        x = self.convs(pooled.flatten(0, 1).permute(0, 3, 1, 2)).permute(0, 2, 3, 1)
        x = x.reshape(*pooled.shape[:2], -1)
        for layer in self.hidden:
            x = F.dropout(layer(x).relu(), self.dropout, self.training)
        return x

    def _regress(self, x: Tensor) -> Tensor:
        return self.offset(x).float().unflatten(2, (-1, 4)) * self.offset_std + self.offset_mean


class AgnosticHead(BoxHead):
    """Whether a region is an object, and where, is learnt for all classes at once.

    That carries over to new classes whole. Which class it is, may also be read from the region's
    gist, the mean of the backbone's own features, which no narrow neck has filtered.
    """

    per_class: ClassVar[dict[str, int]] = {"classify": 0}

    def __init__(self, channels: int, classes: int, config: HeadConfig, gist: int) -> None:
        """`gist` is the width of one, or 0."""
        super().__init__(channels, 1, config)
        self.salience = nn.Linear(gist, 1) if gist else None
        self.classify = nn.Linear(config.widths[-1] + gist, classes)
        for layer in filter(None, (self.salience, self.classify)):
            nn.init.zeros_(layer.weight)
            nn.init.zeros_(layer.bias)

    def forward(self, pooled: Tensor, gist: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """`gist` is [B, N, D]."""
        evidence = x = self._describe(pooled)
        background, quality = self.score(x).float().split(1, 2)
        if self.salience and gist is not None:
            quality = quality + self.salience(gist).float()
            evidence = torch.cat([x, gist.to(x.dtype)], 2)
        kinds = self.classify(evidence).float().log_softmax(2)
        logits = torch.cat([background, quality + kinds], 2)
        return logits, self._regress(x).expand(-1, -1, kinds.shape[2], -1)


def _hidden_layer(inputs: int, outputs: int, rank: int, *, by_input: bool) -> nn.Module:
    """With a `rank`, it is two thin layers with nothing between them."""
    first = SparseLinear(inputs, rank or outputs, bias=not rank, by_input=by_input)
    return nn.Sequential(first, nn.Linear(rank, outputs)) if rank else first


def channels_last_columns(weight: Tensor, channels: int) -> Tensor:
    """Reorder a layer's inputs from other libraries' (channel, bin) to our (bin, channel)."""
    return weight.reshape(len(weight), channels, -1).transpose(1, 2).flatten(1)
