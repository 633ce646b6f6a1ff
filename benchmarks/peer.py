"""torchvision's detectors with usable random weights, for benchmarks and tests to compare with."""

from collections import defaultdict

import numpy as np
import torch
from torch import nn
from torchvision.models import get_model
from torchvision.models.detection import FasterRCNN, faster_rcnn
from torchvision.models.detection.rpn import AnchorGenerator
from torchvision.ops import FrozenBatchNorm2d, MultiScaleRoIAlign, box_iou

from frcnn.inference.loader import PUBLISHED as VARIANTS
from frcnn.media.image import EXAMPLE, read_image

__all__ = ["VARIANTS"]

VGG = "vgg16"


def photo(height, width):
    return np.array(read_image(EXAMPLE).resize((width, height)))


def as_tensor(rgb, device="cpu"):
    return torch.tensor(rgb, device=device).permute(2, 0, 1) / 255


@torch.no_grad()
def random_peer(variant, rgb, frozen_eps=None, **options):
    """Untrained, but with norms fitted to the image `rgb` and scores spread as a trained model's are.

    With `frozen_eps`, the backbone's norms are frozen ones, as in torchvision's COCO models.
    """
    torch.manual_seed(0)
    model = get_model(variant, weights_backbone=None, **options).eval()
    for norm in model.modules():
        if isinstance(norm, nn.BatchNorm2d):
            norm.momentum = 1.0
            norm.train().weight.uniform_(0.2, 0.5)
            norm.bias.normal_(0.3, 0.1)
    seen = defaultdict(list)
    layers = [model.rpn.head.cls_logits, model.roi_heads.box_predictor.cls_score]
    hooks = [
        layer.register_forward_hook(lambda m, _, out: seen[m].append(out.flatten()))
        for layer in layers
    ]
    model([as_tensor(rgb)])
    for layer, hook in zip(layers, hooks, strict=True):
        layer.weight *= 1.5 / torch.cat(seen[layer]).std()
        hook.remove()
    for name, norm in list(model.backbone.body.named_modules()):
        if isinstance(norm, nn.BatchNorm2d):
            norm.running_var += 1e-3
            if frozen_eps is not None:
                frozen = FrozenBatchNorm2d(norm.num_features, frozen_eps)
                frozen.load_state_dict(norm.state_dict())
                model.backbone.body.set_submodule(name, frozen)
    return model.eval()


def vgg_peer(classes):
    """The paper's VGG-16 detector from torchvision's parts, with `faster-vgg16`'s sizes and counts."""
    trunk = get_model("vgg16").features[:-1]
    trunk.out_channels = 512
    return FasterRCNN(
        trunk,
        min_size=600,
        max_size=1000,
        rpn_anchor_generator=AnchorGenerator(((128, 256, 512),), ((0.5, 1, 2),)),
        rpn_pre_nms_top_n_train=12_000,
        rpn_pre_nms_top_n_test=6000,
        rpn_post_nms_top_n_test=300,
        box_roi_pool=MultiScaleRoIAlign(["0"], 7, 2),
        box_head=faster_rcnn.TwoMLPHead(512 * 7 * 7, 4096),
        box_predictor=faster_rcnn.FastRCNNPredictor(4096, classes),
        box_batch_size_per_image=128,
    ).eval()


@torch.inference_mode()
def peer_detect(model, rgb):
    return model([as_tensor(rgb)])[0]


def found_share(expected, found):
    """The share of torchvision's boxes that we find too: same class, IoU 0.99, score within 1e-3."""
    hits = []
    for theirs, ours in zip(expected, found, strict=True):
        same = box_iou(theirs["boxes"], torch.from_numpy(ours.boxes)).numpy() >= 0.99
        same &= theirs["labels"].numpy()[:, None] - 1 == ours.labels
        same &= np.abs(theirs["scores"].numpy()[:, None] - ours.scores) <= 1e-3
        hits.append(same.any(1))
    return np.concatenate(hits).mean()
