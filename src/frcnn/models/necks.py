"""Necks: from a backbone's maps to those that the RPN and the head read. Maps are [B, C, H, W]."""

from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from frcnn.config import Config, PyramidConfig
from frcnn.errors import ModelError
from frcnn.models.backbone import PATCH, Backbone, TransformerBackbone
from frcnn.models.conv import Conv

_MIXER_WIDTH, _MIXERS = 256, 2


class Neck(nn.Module):
    """This one passes the backbone's map on as it is, as in the papers."""

    def __init__(self, channels: int, strides: list[int], extra_level: bool = False) -> None:
        super().__init__()
        self.channels, self.extra_level = channels, extra_level
        self.strides = (*strides, 2 * strides[-1]) if extra_level else tuple(strides)

    def forward(self, maps: list[Tensor]) -> tuple[list[Tensor], Tensor]:
        """A map for each of `strides`, and the backbone's last map, normalised."""
        maps = self.normalise(maps)
        out = self.merge(maps)
        return [*out, F.max_pool2d(out[-1], 1, 2)] if self.extra_level else out, maps[-1]

    def normalise(self, maps: list[Tensor]) -> list[Tensor]:
        return maps

    def merge(self, maps: list[Tensor]) -> list[Tensor]:
        return maps


class _CellNorm(nn.LayerNorm):
    """A layer norm over each cell's channels."""

    def __init__(self, width: int) -> None:
        super().__init__(width, eps=1e-6)

    def forward(self, input: Tensor) -> Tensor:
        return super().forward(input.permute(0, 2, 3, 1)).permute(0, 3, 1, 2)


class _Mixer(nn.Module):
    """A ConvNeXt block, which tells each cell how far its object reaches."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.spread, self.norm = Conv(width, width, 7, padding=3, groups=width), _CellNorm(width)
        self.widen, self.narrow = (
            Conv(width, 2 * width, 1, activation="relu"),
            Conv(2 * width, width, 1),
        )
        for parameter in self.narrow.parameters():  # it starts by changing nothing
            nn.init.zeros_(parameter)

    def forward(self, x: Tensor) -> Tensor:
        return x + self.narrow(self.widen(self.norm(self.spread(x))))


class FeaturePyramid(Neck):
    """The FPN: coarse maps lend their meaning to fine ones."""

    def __init__(self, backbone: Backbone, config: PyramidConfig) -> None:
        super().__init__(config.channels, backbone.strides, config.extra_level)
        inputs, width, norm = backbone.channels, config.channels, config.norm
        self.norms = nn.ModuleList(
            _CellNorm(n) if config.layer_norm else nn.Identity() for n in inputs
        )
        self.lateral = nn.ModuleList(Conv.centred(n, width, 1, norm=norm) for n in inputs)
        self.smooth = nn.ModuleList(
            Conv.centred(width, width, 3, norm=norm) if config.smooth else nn.Identity()
            for _ in inputs
        )
        for module in self.modules():
            if isinstance(module, Conv):
                nn.init.kaiming_uniform_(module.weight, a=1)
        depths = (*config.mixers, *[0] * len(inputs))[: len(inputs)]
        self.mixers = nn.ModuleList(
            nn.Sequential(*(_Mixer(width) for _ in range(depth))) for depth in reversed(depths)
        )

    def normalise(self, maps: list[Tensor]) -> list[Tensor]:
        return [norm(x) for norm, x in zip(self.norms, maps, strict=True)]

    def merge(self, maps: list[Tensor]) -> list[Tensor]:
        merged = [lateral(x) for lateral, x in zip(self.lateral, maps, strict=True)]
        for level in reversed(range(len(merged))):
            if level + 1 < len(merged):
                merged[level] += F.interpolate(merged[level + 1], merged[level].shape[2:])
            merged[level] = self.mixers[level](merged[level])
        return [smooth(x) for smooth, x in zip(self.smooth, merged, strict=True)]


class TokenPyramid(Neck):
    """A pyramid from a transformer's one grid, down to a stride of 32.

    Every level is that grid's map plus a correction, so what one size of object teaches the head
    serves the others.
    """

    mean: Tensor
    std: Tensor

    def __init__(self, backbone: Backbone, levels: int, config: PyramidConfig) -> None:
        width, strides = config.channels, [2 * PATCH >> n for n in reversed(range(levels))]
        super().__init__(width, strides, config.extra_level)
        shape = len(backbone.channels), backbone.channels[0], 1, 1
        self.register_buffer("mean", torch.zeros(shape))
        self.register_buffer("std", torch.ones(shape))
        self.project = nn.ModuleList(Conv(n, _MIXER_WIDTH, 1) for n in backbone.channels)
        self.mixers = nn.Sequential(
            *(_Mixer(_MIXER_WIDTH) for _ in range(_MIXERS)), _CellNorm(_MIXER_WIDTH)
        )
        self.shared, self.coarse = Conv(_MIXER_WIDTH, width, 1), Conv.centred(width, width, 3)
        self._zooms = [PATCH // stride for stride in strides if stride < PATCH]
        self.fine = nn.ModuleList(Conv(_MIXER_WIDTH, width * zoom**2, 1) for zoom in self._zooms)
        self._levels = levels

    @torch.no_grad()
    def measure(self, maps: list[Tensor]) -> None:
        """Take each channel's mean and spread from `maps`. A few channels dwarf the others."""
        std, mean = torch.std_mean(torch.stack(maps).float(), (1, 3, 4))
        self.mean.copy_(mean[..., None, None])
        self.std.copy_(std[..., None, None].clamp(min=1e-3))

    def normalise(self, maps: list[Tensor]) -> list[Tensor]:
        out = []
        for x, mean, std in zip(maps, self.mean, self.std, strict=True):
            # Dropping whole channels stands in for the colour jitter that cached views lack.
            scale = F.dropout((1 / std).expand(x.shape[0], -1, -1, -1), 0.1, self.training)
            out.append(x.float().sub(mean).mul_(scale))
        return out

    def merge(self, maps: list[Tensor]) -> list[Tensor]:
        first, *others = (layer(x) for layer, x in zip(self.project, maps, strict=True))
        mixed = self.mixers(sum(others, first))
        shared, out = self.shared(mixed), []
        for layer, zoom in zip(self.fine, self._zooms, strict=True):
            parts = layer(mixed).permute(0, 2, 3, 1).unflatten(3, (zoom, zoom, -1))
            parts = parts + shared.permute(0, 2, 3, 1)[:, :, :, None, None]
            out.append(parts.transpose(2, 3).flatten(3, 4).flatten(1, 2).permute(0, 3, 1, 2))
        coarse = F.avg_pool2d(shared, 2)
        return [*out, shared, coarse + self.coarse(coarse)][-self._levels :]


def build_neck(backbone: Backbone, config: Config) -> Neck:
    if isinstance(backbone, TransformerBackbone):
        if config.pyramid is None:
            raise ModelError(f"{config.backbone.name} needs a pyramid. Choose another preset.")
        return TokenPyramid(backbone, config.backbone.levels, config.pyramid)
    if any(coarse not in (fine, 2 * fine) for fine, coarse in pairwise(backbone.strides)):
        raise ModelError(
            f"The strides of {config.backbone.name} do not double: {backbone.strides}."
        )
    if config.pyramid is None:
        return Neck(backbone.channels[0], backbone.strides)
    return FeaturePyramid(backbone, config.pyramid)
