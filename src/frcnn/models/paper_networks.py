"""The papers' trunks: ZF, VGG_CNN_M_1024 and VGG-16, each with a stride of 16."""

from collections import OrderedDict
from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional as F


class SpatialResponseNorm(nn.Module):
    """ZF's local response normalisation: over 3×3 neighbours, within each channel."""

    def forward(self, x: Tensor) -> Tensor:
        energy = F.avg_pool2d(x * x, 3, stride=1, padding=1)
        return _divide_by_three_quarters(x, 1 + 5e-5 * energy)


class ChannelResponseNorm(nn.Module):
    """VGG_CNN_M's local response normalisation: over five neighbouring channels."""

    def forward(self, x: Tensor) -> Tensor:
        squares = F.pad((x * x).permute(0, 2, 3, 1), (2, 2))
        energy = sum((squares[..., i : i + x.shape[1]] for i in range(1, 5)), squares[..., :-4])
        return _divide_by_three_quarters(x, 2 + 5e-4 / 5 * energy.permute(0, 3, 1, 2))


def _divide_by_three_quarters(x: Tensor, base: Tensor) -> Tensor:
    root = torch.rsqrt(base)  # roots are several times faster than a power
    return x * root * root.sqrt()


class Trunk(nn.Sequential):
    def forward(self, input: Tensor) -> list[Tensor]:
        return [super().forward(input)]


def _conv(name: str, inputs: int, outputs: int, *geometry: int) -> dict[str, nn.Module]:
    size, stride, padding = geometry or (3, 1, 1)
    conv = nn.Conv2d(inputs, outputs, size, stride, padding)
    nn.init.kaiming_normal_(conv.weight, nonlinearity="relu")
    nn.init.zeros_(conv.get_parameter("bias"))
    return {f"conv{name}": conv, f"relu{name}": nn.ReLU()}


def _five_layers(
    width: int, paddings: tuple[int, int, int], norm: Callable[[], nn.Module], last: int
) -> Trunk:
    first, second, pool = paddings
    return Trunk(
        OrderedDict(
            **_conv("1", 3, 96, 7, 2, first),
            norm1=norm(),
            pool1=nn.MaxPool2d(3, 2, pool, ceil_mode=True),
            **_conv("2", 96, 256, 5, 2, second),
            norm2=norm(),
            pool2=nn.MaxPool2d(3, 2, pool, ceil_mode=True),
            **_conv("3", 256, width),
            **_conv("4", width, width),
            **_conv("5", width, last),
        )
    )


def _vgg16() -> Trunk:
    layers: OrderedDict[str, nn.Module] = OrderedDict()
    inputs = 3
    for stage, (depth, width) in enumerate([(2, 64), (2, 128), (3, 256), (3, 512), (3, 512)], 1):
        for layer in range(1, depth + 1):
            layers |= _conv(f"{stage}_{layer}", inputs, width)
            inputs = width
        if stage < 5:
            layers[f"pool{stage}"] = nn.MaxPool2d(2, ceil_mode=True)
    return Trunk(layers)


PAPER_NETWORKS: dict[str, Callable[[], Trunk]] = {
    "zf": lambda: _five_layers(384, (3, 2, 1), SpatialResponseNorm, 256),
    "vggm": lambda: _five_layers(512, (0, 1, 0), ChannelResponseNorm, 512),
    "vgg16": _vgg16,
}
