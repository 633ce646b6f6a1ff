"""Starting a detector from a classifier's weights, or from another detector's."""

import logging
from collections.abc import Mapping, Sequence

import numpy as np
import timm
import torch
from torch import Tensor, nn

from frcnn.config import BackboneConfig, Config
from frcnn.errors import ModelError
from frcnn.models.backbone import TORCHVISION_MOBILENET, stock_network
from frcnn.models.box_head import channels_last_columns
from frcnn.models.conv import Conv
from frcnn.models.paper_networks import PAPER_NETWORKS
from frcnn.models.rcnn import RCNN
from frcnn.ops.conv import convolve
from frcnn.padded import Batch

WITHOUT_IMAGENET = "zf", "vggm", TORCHVISION_MOBILENET


def imagenet_weights(config: BackboneConfig) -> dict[str, Tensor] | None:
    """The backbone's published weights, if it has any, under its stock names."""
    if config.name in WITHOUT_IMAGENET:
        return None
    # timm warns that a backbone leaves the classifier's weights unused.
    logging.getLogger("timm.models._builder").setLevel(logging.ERROR)
    try:
        if config.name != "vgg16":
            return stock_network(config, pretrained=True).state_dict()
        published = timm.create_model("vgg16.tv_in1k", pretrained=True).state_dict()
    except ModelError:
        raise
    except Exception as error:  # the hub's client has no common base for its errors
        raise ModelError(
            f"Cannot get the weights of {config.name} ({' '.join(str(error).split())[:120]}). "
            "Check the connection, or give a local file with --backbone-weights."
        ) from error
    with torch.device("meta"):
        names = [*PAPER_NETWORKS["vgg16"]().state_dict()]
    names += ["fc6.weight", "fc6.bias", "fc7.weight", "fc7.bias"]
    return dict(zip(names, published.values(), strict=False))


@torch.no_grad()
def from_classifier(
    config: Config, classes: Sequence[str], weights: Mapping[str, Tensor] | None
) -> RCNN:
    """A new detector. Its head takes `fc6` and `fc7` from `weights` where those have its shape."""
    model = RCNN(config, classes, weights)
    for head in model.heads:
        for number, layer in enumerate(head.get_submodule("hidden").children(), 6):
            weight = (weights or {}).get(f"fc{number}.weight")
            if not isinstance(layer, nn.Linear):
                continue
            if weights and weight is not None and weight.flatten(1).shape == layer.weight.shape:
                if number == 6:
                    weight = channels_last_columns(weight, model.backbone.channels[0])
                layer.weight.copy_(weight.flatten(1))
                layer.bias.copy_(weights[f"fc{number}.bias"])
            elif weights is None:  # from scratch, with no norms, the signal must keep its size
                nn.init.kaiming_normal_(layer.weight, nonlinearity="relu")
    return model


@torch.no_grad()
def standardise(model: RCNN, batch: Batch) -> None:
    """Rescale random layers, in order, until each channel has mean 0 and variance 1 on `batch`.

    The papers' networks have no norms, and from scratch they barely learn without this start.
    """

    def adjust(layer: nn.Module, inputs: tuple[Tensor], _: Tensor) -> Tensor:
        weight, bias = layer.get_parameter("weight"), layer.get_parameter("bias")
        if isinstance(layer, Conv):
            std, mean = torch.std_mean(convolve(inputs[0], layer, weight, bias), (0, 2, 3))
        else:
            std, mean = torch.std_mean(layer.forward(inputs[0]), (0, 1))
        scale = 1 / std.mean().clamp(min=0.05)
        weight.mul_(scale)
        bias.sub_(mean).mul_(scale)
        return layer.forward(inputs[0])

    layers: list[nn.Module] = [
        layer
        for layer in model.backbone.modules()
        if isinstance(layer, Conv) and layer.bias is not None
    ]
    hidden = (layer for head in model.heads for layer in head.get_submodule("hidden").children())
    layers += [layer for layer in hidden if isinstance(layer, nn.Linear)]
    hooks = [layer.register_forward_hook(adjust) for layer in layers]
    model.eval().losses(batch)
    for hook in hooks:
        hook.remove()


@torch.no_grad()
def from_detector(config: Config, classes: Sequence[str], source: RCNN, places: np.ndarray) -> RCNN:
    """A detector that takes every weight of `source` that fits.

    `places` has each of the source's classes' place among `classes`, or -1. Those keep their
    outputs, and new classes start as the average known one.
    """
    model = RCNN(config, classes)
    new, old = model.state_dict(), source.state_dict()
    known = torch.from_numpy(places >= 0)
    for name in new.keys() & old.keys():
        layer = name.split(".")[2] if name.startswith("heads.") else ""
        value = old[name]
        if layer in ("score", "offset", "offset_mean", "offset_std"):
            background = int(layer == "score")
            rows = value[background:].unflatten(0, (len(places), -1))
            moved = rows.mean(0, keepdim=True).repeat_interleave(len(classes), 0)
            moved[places[places >= 0]] = rows[known]
            value = torch.cat([value[:background], moved.flatten(0, 1)])
        if value.shape == new[name].shape:
            new[name].copy_(value)
    return model
