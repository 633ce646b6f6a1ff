"""The feature pyramid network: coarse maps lend their meaning to fine ones."""

from collections.abc import Sequence

from timm.layers import LayerNorm2d
from torch import Tensor, nn
from torch.nn import functional as F

from frcnn.config import PyramidConfig
from frcnn.models.conv import Conv


class Pyramid(nn.Module):
    def __init__(self, inputs: Sequence[int], config: PyramidConfig) -> None:
        super().__init__()
        width, norm = config.channels, config.norm
        self.norms = nn.ModuleList(
            LayerNorm2d(n) if config.layer_norm else nn.Identity() for n in inputs
        )
        self.lateral = nn.ModuleList(Conv.centred(n, width, 1, norm=norm) for n in inputs)
        self.smooth = nn.ModuleList(
            Conv.centred(width, width, 3, norm=norm) if config.smooth else nn.Identity()
            for _ in inputs
        )
        self.extra_level = config.extra_level
        for module in self.modules():
            if isinstance(module, Conv):
                nn.init.kaiming_uniform_(module.weight, a=1)

    def forward(self, maps: list[Tensor]) -> list[Tensor]:
        maps = [norm(x) for norm, x in zip(self.norms, maps, strict=True)]
        merged = [lateral(x) for lateral, x in zip(self.lateral, maps, strict=True)]
        for level in reversed(range(len(merged) - 1)):
            merged[level] += F.interpolate(merged[level + 1], merged[level].shape[2:])
        out = [smooth(x) for smooth, x in zip(self.smooth, merged, strict=True)]
        return [*out, F.max_pool2d(out[-1], 1, 2)] if self.extra_level else out
