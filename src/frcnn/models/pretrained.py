"""Starting a detector from a classifier's weights, or from another detector's."""

import logging
from collections.abc import Mapping, Sequence
from itertools import cycle
from typing import Any

import numpy as np
import timm
import torch
from huggingface_hub import get_hf_file_metadata, hf_hub_url, try_to_load_from_cache
from torch import Tensor, nn

from frcnn.config import BackboneConfig, Config
from frcnn.errors import ModelError
from frcnn.models.backbone import TORCHVISION_MOBILENET, stock_network
from frcnn.models.box_head import BoxHead, channels_last_columns
from frcnn.models.branch import Branch
from frcnn.models.conv import Conv
from frcnn.models.paper_networks import PAPER_NETWORKS
from frcnn.models.rcnn import RCNN
from frcnn.models.svd import assign, hidden_layers, linear_parts
from frcnn.ops.conv import convolve
from frcnn.padded import Batch

WITHOUT_IMAGENET = "zf", "vggm", TORCHVISION_MOBILENET
_VGG16 = "vgg16.tv_in1k"
_SECONDS_TO_CONNECT = 5


def published_statistics(name: str) -> dict[str, Any]:
    """The `mean` and `std` of the pixels that a timm model's weights were trained on."""
    card = timm.models.get_pretrained_cfg(name) if timm.is_model(name) else None
    return {"mean": card.mean, "std": card.std} if card else {}


def published_weights(config: BackboneConfig) -> dict[str, Tensor] | None:
    """The backbone's published weights, if it has any, under its stock names."""
    if config.name in WITHOUT_IMAGENET:
        return None
    # timm warns that a backbone leaves the classifier's weights unused.
    logging.getLogger("timm.models._builder").setLevel(logging.ERROR)
    try:
        if config.name != "vgg16":
            return stock_network(config, **_source(config.name)).state_dict()
        published = timm.create_model(_VGG16, **_source(_VGG16)).state_dict()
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


def _source(name: str) -> dict[str, Any]:
    """timm's options for published weights. Left alone, it retries a dead connection at length."""
    card = timm.models.get_pretrained_cfg(name)
    if card and card.hf_hub_id:
        place = card.hf_hub_id, card.hf_hub_filename or "model.safetensors"
        if isinstance(file := try_to_load_from_cache(*place), str):
            return {"pretrained": True, "pretrained_cfg_overlay": {"file": file}}
        get_hf_file_metadata(hf_hub_url(*place), timeout=_SECONDS_TO_CONNECT)
    return {"pretrained": True}


@torch.no_grad()
def from_classifier(
    config: Config,
    classes: Sequence[str],
    weights: Mapping[str, Tensor] | None,
    trunk_weights: Mapping[str, Tensor] | None = None,
) -> RCNN:
    """A new detector. Its head takes `fc6` and `fc7` from `weights` where those have its shape.

    A layer with a rank takes their truncated SVD.
    """
    model = RCNN(config, classes, weights, trunk_weights)
    numbers = cycle(range(6, 6 + len(config.head.widths)))
    for number, layer in zip(numbers, hidden_layers(model), strict=False):
        parts = linear_parts(layer)
        if weights is None:  # from scratch, with no norms, the signal must keep its size
            for part in parts[:-1]:
                nn.init.kaiming_normal_(part.weight, nonlinearity="linear")
            nn.init.kaiming_normal_(parts[-1].weight, nonlinearity="relu")
        elif (weight := weights.get(f"fc{number}.weight")) is not None:
            if weight.flatten(1).shape != (parts[-1].out_features, parts[0].in_features):
                continue
            if number == 6:
                weight = channels_last_columns(weight, model.backbone.channels[0])
            assign(layer, weight.flatten(1).float(), weights[f"fc{number}.bias"])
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
    layers += [linear_parts(layer)[-1] for layer in hidden_layers(model)]
    hooks = [layer.register_forward_hook(adjust) for layer in layers]
    Branch.losses(model.eval(), batch)
    for hook in hooks:
        hook.remove()


@torch.no_grad()
def inherit(model: RCNN, weights: Mapping[str, Tensor], places: np.ndarray) -> None:
    """Give `model` every one of another detector's `weights` that fits.

    `places` has each of that detector's classes' place among the model's, or -1. Those keep their
    outputs, and new classes start as the average known one.
    """
    background_rows = {
        f"{prefix}.{part}": rows
        for prefix, head in model.named_modules()
        if isinstance(head, BoxHead)
        for part, rows in head.per_class.items()
    }
    own, known = model.state_dict(), torch.from_numpy(places >= 0)
    for name in own.keys() & weights.keys():
        value = weights[name].float()
        first = background_rows.get(name.removesuffix(".weight").removesuffix(".bias"))
        if first is not None and (len(value) - first) % len(places) == 0:
            rows = value[first:].unflatten(0, (len(places), -1))
            moved = rows.mean(0, keepdim=True).repeat_interleave(len(model.classes), 0)
            moved[places[places >= 0]] = rows[known]
            value = torch.cat([value[:first], moved.flatten(0, 1)])
        if value.shape == own[name].shape:
            own[name].copy_(value)
