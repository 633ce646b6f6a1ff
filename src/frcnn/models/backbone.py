"""Backbones: an image in, a list of feature maps out, finest first."""

from collections.abc import Mapping
from typing import Self

import timm
from torch import Tensor, nn
from torchvision.models import mobilenet_v3_large

from frcnn.config import BackboneConfig
from frcnn.errors import ModelError
from frcnn.models.paper_networks import PAPER_NETWORKS
from frcnn.models.rewire import PROBE_SIDE, rewire, trace

TORCHVISION_MOBILENET = "torchvision_mobilenet_v3_large"


class _TorchvisionMobileNet(nn.Module):
    """torchvision's detector taps its MobileNet in mid-stage, where timm offers no output."""

    def __init__(self) -> None:
        super().__init__()
        layers = mobilenet_v3_large().features
        self.early, self.late = layers[:14], layers[14:]

    def forward(self, x: Tensor) -> list[Tensor]:
        middle = self.early(x)
        return [middle, self.late(middle)]


def stock_network(config: BackboneConfig, *, pretrained: bool = False) -> nn.Module:
    """The named network as its publisher lays it out."""
    if config.name in PAPER_NETWORKS:
        return PAPER_NETWORKS[config.name]()
    if config.name == TORCHVISION_MOBILENET:
        return _TorchvisionMobileNet()
    if not timm.is_model(config.name):
        raise ModelError(f"timm has no backbone {config.name!r}. timm.list_models() lists them.")
    levels = tuple(range(-config.levels, 0))
    return timm.create_model(config.name, pretrained, features_only=True, out_indices=levels)


class Backbone(nn.Module):
    def __init__(self, config: BackboneConfig, weights: Mapping[str, Tensor] | None = None) -> None:
        """`weights` have the names of the stock network."""
        super().__init__()
        try:
            self.network = stock_network(config).eval()
            if weights is not None:
                needed = self.network.state_dict()
                self.network.load_state_dict({k: v for k, v in weights.items() if k in needed})
            for module in self.network.modules():
                if isinstance(module, nn.BatchNorm2d) and config.norm_eps is not None:
                    module.eps = config.norm_eps or 1e-30  # torch refuses a true zero
            maps = rewire(self.network)
        except (RuntimeError, AssertionError, IndexError, TypeError) as error:
            cause = " ".join(str(error).split())[:200]
            raise ModelError(f"{config.name} cannot serve as the backbone: {cause}") from error
        self.channels = [features.shape[1] for features in maps]
        self.strides = [_stride(features.shape[3]) for features in maps]

    def forward(self, images: Tensor) -> list[Tensor]:
        return self.network(images)

    def train(self, mode: bool = True) -> Self:
        # Detection batches are too small to estimate statistics from.
        return super().train(False)

    def freeze(self, stride: int) -> None:
        """Stop training the layers that run before the maps get coarser than `stride`."""
        for call in trace(self.network)[0]:
            is_map = isinstance(call.module, nn.Conv2d) and call.shape[3] > 1
            if is_map and _stride(call.shape[3]) > stride:
                break
            call.module.requires_grad_(False)


def _stride(columns: int) -> int:
    """The power of two nearest to the probe's shrinkage, which unpadded layers blur."""
    return min(
        (2**n for n in range(8)), key=lambda stride: abs(PROBE_SIDE / stride - columns - 0.5)
    )
