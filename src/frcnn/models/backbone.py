"""Backbones: an image in, a list of feature maps out, finest first.

timm takes seconds to import, so it waits for a network that needs it.
"""

import math
from collections.abc import Mapping
from typing import Any, Self

import torch
from torch import Tensor, nn

from frcnn.config import MOBILENET, BackboneConfig
from frcnn.errors import ModelError
from frcnn.models.mobilenet import MobileNet, TorchvisionMobileNet
from frcnn.models.paper_networks import PAPER_NETWORKS
from frcnn.models.rewire import PROBE_SIDE, rewire, trace

TORCHVISION_MOBILENET = "torchvision_mobilenet_v3_large"
PATCH = 16


def is_transformer(name: str) -> bool:
    """Whether `name` is a timm model that keeps one grid of patches from start to end."""
    if name in (MOBILENET, TORCHVISION_MOBILENET, *PAPER_NETWORKS):
        return False
    import timm

    return timm.models.is_model_in_modules(name, ["vision_transformer", "deit", "eva"])


def stock_network(config: BackboneConfig, **source: Any) -> nn.Module:
    """The named network as its publisher lays it out. `source` tells timm what weights to load."""
    if config.name in PAPER_NETWORKS:
        return PAPER_NETWORKS[config.name]()
    if config.name == TORCHVISION_MOBILENET:
        return TorchvisionMobileNet()
    if config.name == MOBILENET and not source:
        return MobileNet(config.levels)
    import timm

    if not timm.is_model(config.name):
        raise ModelError(f"timm has no backbone {config.name!r}. timm.list_models() lists them.")
    if not is_transformer(config.name):
        levels = tuple(range(-config.levels, 0))
        return timm.create_model(config.name, features_only=True, out_indices=levels, **source)
    return timm.create_model(config.name, dynamic_img_size=True, num_classes=0, **source)


class Backbone(nn.Module):
    channels: list[int]
    strides: list[int]

    def __init__(self, config: BackboneConfig, weights: Mapping[str, Tensor] | None = None) -> None:
        """`weights` have the names of the stock network."""
        super().__init__()
        self.network: Any = stock_network(config).eval()
        if weights is not None:
            # For its feature maps, timm flattens a name such as stages.0 to stages_0.
            given = {name.replace("_", "."): value for name, value in weights.items()}
            needed = {name: given.get(name.replace("_", ".")) for name in self.network.state_dict()}
            self.network.load_state_dict({k: v for k, v in needed.items() if v is not None})

    def train(self, mode: bool = True) -> Self:
        # Detection batches are too small to estimate statistics from.
        return super().train(False)

    def freeze(self, stride: int) -> None:
        """Stop training the layers that run before the maps get coarser than `stride`."""
        raise NotImplementedError


class ConvBackbone(Backbone):
    def __init__(self, config: BackboneConfig, weights: Mapping[str, Tensor] | None = None) -> None:
        super().__init__(config, weights)
        for module in self.network.modules():
            if isinstance(module, nn.BatchNorm2d) and config.norm_eps is not None:
                module.eps = config.norm_eps or 1e-30  # torch refuses a true zero
        maps = rewire(self.network)
        self.channels = [features.shape[1] for features in maps]
        self.strides = [_stride(features.shape[3]) for features in maps]

    def forward(self, images: Tensor) -> list[Tensor]:
        return self.network(images)

    def freeze(self, stride: int) -> None:
        for call in trace(self.network)[0]:
            is_map = isinstance(call.module, nn.Conv2d) and call.shape[3] > 1
            if is_map and _stride(call.shape[3]) > stride:
                break
            call.module.requires_grad_(False)


class TransformerBackbone(Backbone):
    """Its maps are the tokens after each quarter of its blocks."""

    def __init__(self, config: BackboneConfig, weights: Mapping[str, Tensor] | None = None) -> None:
        super().__init__(config, weights)
        # Resampled to 16 pixels, its patches lie on the same canvas as a CNN's cells.
        side = PATCH * self.network.patch_embed.grid_size[0]
        self.network.set_input_size((side, side), (PATCH, PATCH))
        depth = len(self.network.blocks)
        self._blocks = sorted({math.ceil(depth * quarter / 4) - 1 for quarter in range(1, 5)})
        self.channels = [self.network.embed_dim] * len(self._blocks)
        self.strides = [PATCH] * len(self._blocks)

    def forward(self, images: Tensor) -> list[Tensor]:
        blocks = self.network.forward_intermediates(
            images, self._blocks, norm=True, output_fmt="NLC", intermediates_only=True
        )
        grid = images.shape[2] // PATCH, images.shape[3] // PATCH
        # Half precision halves the feature cache. Rounding here keeps its results exact.
        dtype = torch.float32 if blocks[0].requires_grad else torch.float16
        return [tokens.to(dtype).unflatten(1, grid).permute(0, 3, 1, 2) for tokens in blocks]

    def freeze(self, stride: int) -> None:
        if stride >= PATCH:
            self.requires_grad_(False)


def build_backbone(config: BackboneConfig, weights: Mapping[str, Tensor] | None = None) -> Backbone:
    kind = TransformerBackbone if is_transformer(config.name) else ConvBackbone
    try:
        return kind(config, weights)
    except (RuntimeError, AssertionError, AttributeError, LookupError, TypeError) as error:
        cause = " ".join(str(error).split())[:200]
        raise ModelError(f"{config.name} cannot serve as the backbone: {cause}") from error


def _stride(columns: int) -> int:
    """The power of two nearest to the probe's shrinkage, which unpadded layers blur."""
    return min(
        (2**n for n in range(8)), key=lambda stride: abs(PROBE_SIDE / stride - columns - 0.5)
    )
