"""Converting torchvision's Faster R-CNN models into settings and weights of our detector."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torchvision.models.detection import FasterRCNN, FasterRCNN_ResNet50_FPN_Weights
from torchvision.ops import FrozenBatchNorm2d

from frcnn.config import (
    BackboneConfig,
    Config,
    HeadConfig,
    InputConfig,
    PyramidConfig,
    RpnConfig,
    Sampling,
    override,
)
from frcnn.errors import ModelError
from frcnn.models.backbone import TORCHVISION_MOBILENET
from frcnn.models.box_head import channels_last_columns
from frcnn.models.conv import FrozenNorm
from frcnn.models.rcnn import RCNN

_NORMS = nn.BatchNorm2d, FrozenBatchNorm2d, FrozenNorm
_UNSUPPORTED = (
    "Only torchvision's fasterrcnn_resnet50_fpn, fasterrcnn_resnet50_fpn_v2, "
    "fasterrcnn_mobilenet_v3_large_fpn and fasterrcnn_mobilenet_v3_large_320_fpn can be imported."
)


@torch.no_grad()
def convert(source: Any, classes: Sequence[str] | None = None) -> RCNN:
    if type(source) is not FasterRCNN or source.transform.fixed_size:
        raise ModelError(_UNSUPPORTED)
    try:
        config = override(_settings(source), {})
        count = source.roi_heads.box_predictor.cls_score.out_features - 1
    except AttributeError as error:
        raise ModelError(_UNSUPPORTED) from error
    classes = _class_names(count) if classes is None else classes
    if len(classes) != count:
        raise ModelError(
            f"The model has {count} classes besides the background, not {len(classes)}."
        )
    with torch.random.fork_rng(devices=[]):
        model = RCNN(config, classes)

    # Both libraries hold the same layers in the same order, so they pair up without names.
    ours, theirs, head = _layers(model), _layers(source), model.heads[0]
    if len(ours) != len(theirs):
        raise ModelError(_UNSUPPORTED)
    for mine, other in zip(ours, theirs, strict=True):
        if isinstance(mine, FrozenNorm) and isinstance(other, _NORMS):
            other = _with_eps(other, mine.eps)
        for name, tensor in mine.state_dict().items():
            value: Tensor | None = tensor if "." in name else getattr(other, name, None)
            if value is not None and mine is head.offset:
                value = value[4:]  # torchvision also regresses a box for the background
            if value is not None and mine is head.get_submodule("hidden.0") and name == "weight":
                value = channels_last_columns(value, source.backbone.out_channels)
            if value is None or value.shape != tensor.shape:
                raise ModelError(_UNSUPPORTED)
            tensor.copy_(value)
    return model.eval()


def _layers(model: nn.Module) -> list[nn.Module]:
    return [m for m in model.modules() if isinstance(m, (nn.Conv2d, nn.Linear, *_NORMS))]


def _with_eps(norm: Any, eps: float) -> nn.Module:
    """The same normalisation under another epsilon. torchvision's varies with its weights."""
    moved = FrozenBatchNorm2d(len(norm.weight), eps)
    moved.weight, moved.bias, moved.running_mean = (
        norm.weight.data,
        norm.bias.data,
        norm.running_mean,
    )
    moved.running_var = norm.running_var + (norm.eps - eps)
    return moved


def _class_names(count: int) -> list[str]:
    if count != 90:
        return [str(number) for number in range(1, count + 1)]
    names = FasterRCNN_ResNet50_FPN_Weights.COCO_V1.meta["categories"]
    return [f"unused {id}" if name == "N/A" else name for id, name in enumerate(names)][1:]


def _count(module: nn.Module, *kinds: type) -> int:
    return sum(isinstance(child, kinds) for child in module.modules())


def _sampling(matcher: Any, sampler: Any) -> Sampling:
    negative = 0.0, matcher.low_threshold
    return Sampling(
        sampler.batch_size_per_image, sampler.positive_fraction, matcher.high_threshold, negative
    )


def _settings(source: Any) -> Config:
    transform, body, rpn, heads = (
        source.transform,
        source.backbone.body,
        source.rpn,
        source.roi_heads,
    )
    anchors, pooler = rpn.anchor_generator, heads.box_roi_pool
    resnet = hasattr(body, "layer4")
    taps = ["layer1", "layer2", "layer3", "layer4"] if resnet else ["13", "16"]
    if list(body.return_layers) != taps or len(set(map(tuple, anchors.aspect_ratios))) != 1:
        raise ModelError(_UNSUPPORTED)
    eps = next(module.eps for module in body.modules() if isinstance(module, _NORMS))
    channels = source.backbone.out_channels
    return Config(
        input=InputConfig(
            short_side=transform.min_size[-1],
            long_side=transform.max_size,
            pad_multiple=transform.size_divisible,
            resize="bilinear",
            mean=tuple(transform.image_mean),
            std=tuple(transform.image_std),
        ),
        backbone=BackboneConfig("resnet50" if resnet else TORCHVISION_MOBILENET, len(taps), eps),
        pyramid=PyramidConfig(channels, norm=_count(source.backbone.fpn, *_NORMS) > 0),
        rpn=RpnConfig(
            anchor_sizes=anchors.sizes,
            anchor_ratios=anchors.aspect_ratios[0],
            anchor_style="torchvision",
            channels=channels,
            convs=_count(rpn.head.conv, nn.Conv2d),
            sampling=_sampling(rpn.proposal_matcher, rpn.fg_bg_sampler),
            train_top=(rpn._pre_nms_top_n["training"], rpn._post_nms_top_n["training"]),
            test_top=(rpn._pre_nms_top_n["testing"], rpn._post_nms_top_n["testing"]),
            nms_iou=rpn.nms_thresh,
            min_score=rpn.score_thresh,
            min_side=rpn.min_size,
        ),
        head=HeadConfig(
            pooling="align_legacy",
            grid=pooler.output_size,
            samples=pooler.sampling_ratio,
            canonical_size=pooler.canonical_scale * 2 ** (4 - pooler.canonical_level),
            convs=_count(heads.box_head, nn.Conv2d),
            widths=tuple(
                m.out_features for m in heads.box_head.modules() if isinstance(m, nn.Linear)
            ),
            offset_std=tuple(1 / weight for weight in heads.box_coder.weights),
            sampling=_sampling(heads.proposal_matcher, heads.fg_bg_sampler),
            min_score=heads.score_thresh,
            nms_iou=heads.nms_thresh,
            max_detections=heads.detections_per_img,
        ),
        min_score=heads.score_thresh,
    )
