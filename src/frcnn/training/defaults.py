"""Defaults that depend on the training set."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from frcnn.config import Config, InputConfig, Preset
from frcnn.data.advice import object_sizes
from frcnn.data.sample import Boxes, Sample
from frcnn.metrics.overlap import iou
from frcnn.metrics.scores import fitting_limit
from frcnn.models.rcnn import RCNN
from frcnn.ops.boxes import encode
from frcnn.parallel import threads

_IMAGES_TO_SEE = 2400
_MOST_TO_COMPARE = 500  # Soft-NMS and voting compare every pair of boxes
_EASY_SIZE = 64  # pixels after resizing
_VIEWS_TO_CACHE = 300
_TRUNK_CORE_SECONDS = 0.6  # for an image, on a core without bfloat16
_IMAGES_TO_TRAIN_A_TRUNK = 1000  # an estimate: on a few dozen, training it loses accuracy
_QUICK_TO_VALIDATE = 32  # images

# On a frozen VGG-16's small maps, SGD at the papers' rate hardly moves the RPN's hidden layer.
FROZEN_RECIPE = {
    "optimiser": "adamw",
    "learning_rate": 1e-4,
    "weight_decay": 0.05,
    "bias_rate": 1.0,
    "warmup": 0.03,
}


def fitting_epochs(images: int) -> int:
    """Twelve, or more for a small dataset, which needs more passes to make enough updates."""
    return min(max(math.ceil(_IMAGES_TO_SEE / images), 12), 100)


def has_time_for_trunk(minutes: float | None, images: int) -> bool:
    """Whether a first pass of the trunk over the `images` leaves most of the time for training."""
    return minutes is None or images * _TRUNK_CORE_SECONDS / threads() < 60 * minutes / 3


def is_frozen(settings: Preset) -> bool:
    """Whether it is one of the papers' networks, with no convolution left to train."""
    return settings.model.pyramid is None and settings.recipe.frozen_stride >= 16


def fitting_recipe(
    settings: Preset, images: int, val_images: int, device: torch.device
) -> dict[str, Any]:
    """How a frozen trunk's time is best spent. A GPU runs it faster than it could read a cache."""
    model, recipe = settings.model, settings.recipe
    if model.trunk is None:
        is_plain = recipe.scale_jitter == (1, 1) and not recipe.colour_jitter
        return {"views": 2} if is_frozen(settings) and is_plain and device.type != "cuda" else {}
    fitted: dict[str, Any] = {}
    if device.type == "cuda":
        fitted["train_trunk"] = images >= _IMAGES_TO_TRAIN_A_TRUNK
    elif not recipe.train_trunk:
        fitted["views"] = min(max(_VIEWS_TO_CACHE // images, 1), 4)
    if val_images > _QUICK_TO_VALIDATE and not recipe.minutes:
        fitted["validate_every"] = math.ceil(3 * val_images / images)
    return fitted


def fitting_input(
    config: InputConfig, preset: InputConfig, samples: Sequence[Sample]
) -> dict[str, Any]:
    """Enlarge the input if the objects are small and the images hold more detail.

    It grows by up to half, and never past 1.5 times the `preset`'s, however often this is done.
    """
    typical = float(np.median(np.sqrt(object_sizes(samples, config).prod(1))))
    detail = float(np.median([s.width / config.resized(s.width, s.height)[0] for s in samples]))
    growth = min(_EASY_SIZE / typical, detail, 1.5 * min(preset.short_side / config.short_side, 1))
    if growth < 1.1:
        return {}
    sides = {"short_side": config.short_side, "long_side": config.long_side}
    return {"input": {name: round(side * growth / 32) * 32 for name, side in sides.items()}}


def scaled_anchors(preset: Config, sides: InputConfig) -> dict[str, Any]:
    """The papers' anchors, and their smallest proposal, keep their share of a resized image.

    Their RPN learns only from anchors that lie inside the image, so larger ones would stay random.
    """
    if preset.rpn is None or not preset.rpn.ignore_border:
        return {}
    scale = sides.short_side / preset.input.short_side
    sizes = np.multiply(preset.rpn.anchor_sizes, scale).round().tolist()
    return {"rpn": {"anchor_sizes": sizes, "min_side": round(preset.rpn.min_side * scale, 1)}}


def fitting_limits(config: Config, samples: Sequence[Sample]) -> dict[str, Any]:
    """Raise the limits that crowded images would hit, and shrink anchors for small objects."""
    counts = [len(sample.boxes) for sample in samples]
    crowd, most = int(np.percentile(counts, 95)), max(counts)
    head: dict[str, Any] = {
        "max_detections": max(config.head.max_detections, fitting_limit(samples)),
        "sampling": {"count": max(config.head.sampling.count, min(4 * crowd, 512))},
    }
    if head["max_detections"] > _MOST_TO_COMPARE:
        head["vote_sigma"] = 0
        if config.head.soft_sigma:
            head |= {"soft_sigma": 0, "nms_iou": 0.5}
    if config.rpn is None:
        return {"head": head}
    wanted = min(max(8 * crowd, 2 * most), 20_000)
    rpn: dict[str, Any] = {
        name: (max(before, 2 * wanted), max(after, wanted))
        for name, (before, after) in (
            ("train_top", config.rpn.train_top),
            ("test_top", config.rpn.test_top),
        )
    }
    sizes = np.log(config.rpn.anchor_sizes)
    small = math.log(
        max(np.percentile(np.sqrt(object_sizes(samples, config.input).prod(1)), 10), 8)
    )
    if sizes.min() - small > math.log(1.4) and np.ptp(sizes):
        stretched = np.interp(sizes, (sizes.min(), sizes.max()), (small, sizes.max()))
        rpn["anchor_sizes"] = np.exp(stretched).round().tolist()
    return {"head": head, "rpn": rpn}


def measure_offsets(model: RCNN, samples: Sequence[Sample], proposals: Sequence[Boxes]) -> None:
    """Have each class's regression targets start with zero mean and unit variance."""
    offsets, labels = [], []
    for sample, boxes in zip(samples, proposals, strict=True):
        objects = sample.boxes[~sample.ignore]
        if len(objects):
            regions = np.concatenate([boxes, objects])
            overlap = iou(regions, objects)
            close = overlap.max(1) >= model.config.head.sampling.positive_iou
            best = overlap.argmax(1)[close]
            offsets.append(
                encode(torch.from_numpy(objects[best]), torch.from_numpy(regions[close]))
            )
            labels.append(sample.labels[~sample.ignore][best] * (not model.config.head.agnostic))
    targets, label_of = torch.cat(offsets), np.concatenate(labels)
    for label in np.flatnonzero(np.bincount(label_of) >= 10):
        std, mean = torch.std_mean(targets[label_of == label], 0)
        model.heads[0].get_buffer("offset_mean")[label] = mean
        model.heads[0].get_buffer("offset_std")[label] = std.clamp(min=0.02)
