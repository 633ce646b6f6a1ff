"""The Fast R-CNN head: a pooled region in, K + 1 scores and 4K offsets out."""

from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from frcnn.config import HeadConfig
from frcnn.models.conv import Conv


class BoxHead(nn.Module):
    offset_mean: Tensor
    offset_std: Tensor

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
        self.hidden = nn.ModuleList(
            nn.Sequential(nn.Linear(inputs, rank, bias=False), nn.Linear(rank, outputs))
            if rank
            else nn.Linear(inputs, outputs)
            for (inputs, outputs), rank in zip(
                shapes, config.ranks or [0] * len(shapes), strict=True
            )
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

    def forward(self, pooled: Tensor) -> tuple[Tensor, Tensor]:
        """From [B, N, rows, columns, C] to logits [B, N, 1 + K] and offsets [B, N, K, 4]."""
        x = self.convs(pooled.flatten(0, 1).permute(0, 3, 1, 2)).permute(0, 2, 3, 1)
        x = x.reshape(*pooled.shape[:2], -1)
        for layer in self.hidden:
            x = F.dropout(layer(x).relu(), self.dropout, self.training)
        offsets = self.offset(x).float().unflatten(2, (-1, 4))
        return self.score(x).float(), offsets * self.offset_std + self.offset_mean


def channels_last_columns(weight: Tensor, channels: int) -> Tensor:
    """Reorder a layer's inputs from other libraries' (channel, bin) to our (bin, channel)."""
    return weight.reshape(len(weight), channels, -1).transpose(1, 2).flatten(1)
