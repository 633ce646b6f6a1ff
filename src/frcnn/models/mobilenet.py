"""MobileNetV3-Large, the default backbone, with timm's names for its weights or torchvision's.

It stands here because importing timm, and with it torchvision and torch's compiler, would add
half to the time that a first detection takes, and 200 MB.
"""

from collections import OrderedDict
from collections.abc import Iterable

from torch import Tensor, nn

# For each stage its output width, kernel and stride, and for each of its blocks the inner width
# and that of its squeeze-and-excitation.
_STAGES = (
    (16, 3, 1, [(16, 0)]),
    (24, 3, 2, [(64, 0), (72, 0)]),
    (40, 5, 2, [(72, 24), (120, 32), (120, 32)]),
    (80, 3, 2, [(240, 0), (200, 0), (184, 0), (184, 0)]),
    (112, 3, 1, [(480, 120), (672, 168)]),
    (160, 5, 2, [(672, 168), (960, 240), (960, 240)]),
)
_LAST_WIDTH = 960
_TAPS = 0, 1, 2, 4, 6  # the last stage at each stride


class Excitation(nn.Sequential):
    def forward(self, input: Tensor) -> Tensor:
        return input * super().forward(input.mean((2, 3), keepdim=True))


def _excitation(width: int, squeezed: int) -> Excitation:
    reduce, expand = nn.Conv2d(width, squeezed, 1), nn.Conv2d(squeezed, width, 1)
    return Excitation(
        OrderedDict(conv_reduce=reduce, act1=nn.ReLU(), conv_expand=expand, gate=nn.Hardsigmoid())
    )


class Block(nn.Sequential):
    def __init__(self, *steps: dict[str, nn.Module], shortcut: bool = False) -> None:
        super().__init__(OrderedDict(layer for step in steps for layer in step.items()))
        self.shortcut = shortcut

    def forward(self, input: Tensor) -> Tensor:
        return super().forward(input) + input if self.shortcut else super().forward(input)


def _step(
    name: str, number: int, conv: nn.Conv2d, activation: type[nn.Module] | None
) -> dict[str, nn.Module]:
    layers = {name: conv, f"bn{number}": nn.BatchNorm2d(conv.out_channels)}
    return layers | ({f"act{number}": activation()} if activation else {})


def _pointwise(inputs: int, outputs: int) -> nn.Conv2d:
    return nn.Conv2d(inputs, outputs, 1, bias=False)


def _inverted_residual(
    inputs: int, inner: int, squeezed: int, outputs: int, kernel: int, stride: int
) -> Block:
    activation = nn.ReLU if outputs <= 40 else nn.Hardswish
    spread = nn.Conv2d(inner, inner, kernel, stride, kernel // 2, groups=inner, bias=False)
    narrow, shortcut = _pointwise(inner, outputs), inputs == outputs
    if inner == inputs:
        steps = _step("conv_dw", 1, spread, activation), _step("conv_pw", 2, narrow, None)
        return Block(*steps, shortcut=shortcut)
    return Block(
        _step("conv_pw", 1, _pointwise(inputs, inner), activation),
        _step("conv_dw", 2, spread, activation),
        {"se": _excitation(inner, squeezed)} if squeezed else {},
        _step("conv_pwl", 3, narrow, None),
        shortcut=shortcut,
    )


class MobileNet(nn.Module):
    def __init__(self, levels: int) -> None:
        """It returns the `levels` coarsest maps."""
        super().__init__()
        self._taps, width = [_TAPS[level] for level in range(-levels, 0)], 16
        self.conv_stem = nn.Conv2d(3, width, 3, 2, 1, bias=False)
        self.bn1, self.act1 = nn.BatchNorm2d(width), nn.Hardswish()
        self.blocks = nn.Sequential()
        for outputs, kernel, stride, blocks in _STAGES:
            self.blocks.append(stage := nn.Sequential())
            for inner, squeezed in blocks:
                stage.append(_inverted_residual(width, inner, squeezed, outputs, kernel, stride))
                width, stride = outputs, 1
        last = _step("conv", 1, _pointwise(width, _LAST_WIDTH), nn.Hardswish)
        self.blocks.append(nn.Sequential(Block(last)))

    def forward(self, x: Tensor) -> list[Tensor]:
        x, maps = self.act1(self.bn1(self.conv_stem(x))), []
        for number, stage in enumerate(self.blocks):
            x = stage(x)
            if number in self._taps:
                maps.append(x)
        return maps


class TorchvisionMobileNet(nn.Module):
    """The same layers, nested as torchvision's. Its detector taps them in mid-stage."""

    def __init__(self) -> None:
        super().__init__()
        source = MobileNet(1)
        *blocks, last = (block for block in source.modules() if isinstance(block, Block))
        layers = nn.Sequential(
            *_by_convolution([source.conv_stem, source.bn1, source.act1]),
            *(Block({"block": _by_convolution(b.children())}, shortcut=b.shortcut) for b in blocks),
            *_by_convolution(last.children()),
        )
        self.early, self.late = layers[:14], layers[14:]
        for norm in self.modules():
            if isinstance(norm, nn.BatchNorm2d):
                norm.eps = 1e-3

    def forward(self, x: Tensor) -> list[Tensor]:
        middle = self.early(x)
        return [middle, self.late(middle)]


def _by_convolution(layers: Iterable[nn.Module]) -> nn.Sequential:
    """Each convolution in a group with its norm and activation."""
    groups: list[nn.Sequential] = []
    for layer in layers:
        if isinstance(layer, Excitation):
            names = "fc1", "activation", "fc2", "gate"
            groups.append(Excitation(OrderedDict(zip(names, layer, strict=True))))
        elif isinstance(layer, nn.Conv2d):
            groups.append(Block({"0": layer}))
        else:
            groups[-1].append(layer)
    return nn.Sequential(*groups)
