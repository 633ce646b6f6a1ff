"""One way from pixels to scored boxes: a backbone, a neck, an RPN and a cascade of heads.

B images, N regions, K classes. Every shape depends only on the settings and the input's shape.
"""

from collections.abc import Callable, Mapping
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor, nn

from frcnn.config import Config
from frcnn.models.backbone import build_backbone
from frcnn.models.box_head import AgnosticHead, BoxHead
from frcnn.models.losses import box_loss, class_loss, hint_loss
from frcnn.models.necks import build_neck
from frcnn.models.rpn import Features, RegionProposer
from frcnn.ops.boxes import clip, decode, iou, take
from frcnn.ops.dispatch import is_eager_cpu
from frcnn.ops.matcher import match
from frcnn.ops.roi import distinct_regions, pool, pool_regions
from frcnn.ops.sampler import sample
from frcnn.padded import Batch, PaddedBoxes


class Opinion(NamedTuple):
    scores: Tensor  # [B, K, N]
    boxes: Tensor  # [B, K, N, 4]
    regions: Tensor  # [B, N, 4], as the last head saw them


class Branch(nn.Module):
    pixel_scale: Tensor
    pixel_shift: Tensor
    cache: Callable[[Tensor, Tensor], list[Tensor]] | None = None
    """Stands in for `extract` while the backbone is frozen."""

    def __init__(
        self, config: Config, classes: int, backbone_weights: Mapping[str, Tensor] | None = None
    ) -> None:
        super().__init__()
        self.config = config
        mean, std = torch.tensor(config.input.mean), torch.tensor(config.input.std)
        self.register_buffer("pixel_scale", 1 / (255 * std), persistent=False)
        self.register_buffer("pixel_shift", -mean / std, persistent=False)

        self.backbone = build_backbone(config.backbone, backbone_weights)
        self.pyramid = neck = build_neck(self.backbone, config)
        self.rpn = RegionProposer(neck.channels, neck.strides, config.rpn) if config.rpn else None
        head, stages = config.head, range(1 + len(config.head.cascade_ious))
        self.heads = nn.ModuleList(
            [AgnosticHead(neck.channels, classes, head, self.backbone.channels[-1] * head.gist)]
            if head.agnostic
            else [BoxHead(neck.channels, classes, head, stage) for stage in stages]
        )
        self.to(memory_format=torch.channels_last)

    def extract(self, images: Tensor, sizes: Tensor) -> list[Tensor]:
        """The backbone's maps of `images` [B, H, W, 3], from 0 to 255, with their true `sizes`."""
        _, height, width, _ = images.shape
        rows = torch.arange(height, device=sizes.device) < sizes[:, 1:]
        columns = (torch.arange(width, device=sizes.device) < sizes[:, :1])[..., None]
        # Padding is zero after normalising. Whole rows vectorise; runs of three channels do not.
        scale, shift = (
            (columns * value).flatten(1)[:, None] for value in (self.pixel_scale, self.pixel_shift)
        )
        x = images.flatten(2).float().mul(scale).add_(shift).mul_(rows[..., None].float())
        return self.backbone(x.unflatten(2, (width, 3)).permute(0, 3, 1, 2))

    def features(self, images: Tensor, sizes: Tensor) -> Features:
        """The maps that the RPN and the heads share."""
        maps, semantics = self.pyramid((self.cache or self.extract)(images, sizes))
        return Features(maps, (images.shape[2], images.shape[1]), semantics)

    def judge(self, features: Features, regions: Tensor, valid: Tensor, sizes: Tensor) -> Opinion:
        """Each class's score and box for `regions` [B, N, 4]. Each stage refines the last one's."""
        scores, stages = [], 1 + len(self.config.head.cascade_ious)
        for stage in range(stages):
            logits, offsets = self._predict(stage, features, regions, valid)
            scores.append(logits.softmax(2)[..., 1:])
            if stage + 1 < stages:
                regions = _refine(regions, offsets, logits[..., 1:].argmax(2), sizes)
        boxes = decode(offsets.transpose(1, 2), regions[:, None])
        return Opinion(torch.stack(scores).mean(0).transpose(1, 2), boxes, regions)

    def losses(
        self, batch: Batch, *, rpn: bool = True, head: bool = True, reader: Tensor | None = None
    ) -> dict[str, Tensor]:
        """The losses of the chosen parts. The head learns from the batch's proposals, if any.

        A `reader` takes the neck's coarse maps to the batch's hints.
        """
        features, proposals = self.features(batch.images, batch.sizes), batch.proposals
        losses = self.rpn.losses(features, batch.sizes, batch.targets) if rpn and self.rpn else {}
        if head:
            if proposals is None:
                assert self.rpn is not None, "Fast R-CNN needs proposals"
                proposals = self.rpn.propose(features, batch.sizes, self.rpn.config.train_top)
            losses |= self._head_losses(features, batch, proposals)
        if batch.hints is not None and reader is not None:
            fine = sum(stride < 16 for stride in self.pyramid.strides[:-1])
            each = [hint_loss(x, batch.hints, reader) for x in features.maps[fine : fine + 2]]
            losses["hint"] = torch.stack(each).mean()
        return losses

    def _head(self, stage: int) -> nn.Module:
        return self.heads[min(stage, len(self.heads) - 1)]

    def _predict(
        self, stage: int, features: Features, regions: Tensor, valid: Tensor
    ) -> tuple[Tensor, Tensor]:
        config, gist = self.config.head, None
        if config.agnostic and config.gist:
            cells = regions / self.backbone.strides[-1] - 0.5
            maps = [features.semantics.detach().permute(0, 2, 3, 1)]
            gist = pool(maps, cells, valid.long() - 1, 1, 1, 4).flatten(2)
        if config.context != 1:
            margin = (regions[..., 2:] - regions[..., :2]) * (config.context - 1) / 2
            regions = regions + torch.cat([-margin, margin], 2)
        strides = self.pyramid.strides[: self.config.backbone.levels]
        head, pooled = self._head(stage), partial(pool_regions, features.maps, strides)
        repeats = config.pooling == "max" and len(strides) == 1 and gist is None
        if repeats and not self.training and is_eager_cpu(regions) and len(regions) == 1:
            first, places = distinct_regions(regions[0], valid[0], strides[0])
            logits, offsets = head(pooled(regions[:, first], valid[:, first], config))
            return logits[:, places], offsets[:, places]
        return head(pooled(regions, valid, config), gist)

    def _head_losses(
        self, features: Features, batch: Batch, proposals: PaddedBoxes
    ) -> dict[str, Tensor]:
        config, rules, targets = self.config.head, self.config.head.sampling, batch.targets
        # The objects join the candidates, so that there are positives from the first step.
        regions = torch.cat([proposals.boxes, targets.boxes], 1)
        valid = torch.cat([proposals.valid, targets.valid & ~targets.ignore], 1)
        matches = match(regions, valid, targets, rules.positive_iou, rules.negative_iou)
        drawn, matches = sample(matches, rules.count, rules.positive_fraction)
        regions, valid = take(regions, drawn), matches.positive | matches.negative

        losses = {}
        for stage in range(1 + len(config.cascade_ious)):
            logits, every_offset = self._predict(stage, features, regions, valid)
            labels = targets.labels.gather(1, matches.best).where(matches.positive, 0)
            objects = take(targets.boxes, matches.best)
            offsets = _of_class(every_offset, labels)
            certainty = torch.ones_like(labels, dtype=torch.float32)
            if config.iou_aware:
                certainty = iou(decode(offsets.detach(), regions), objects)
            unit = self._head(stage).get_buffer("offset_std").expand(logits.shape[2] - 1, 4)[labels]
            suffix = f"_{stage + 1}" if stage else ""
            losses[f"class{suffix}"] = class_loss(logits, labels, certainty, matches, batch.unasked)
            losses[f"box{suffix}"] = box_loss(
                offsets, regions, objects, matches, config.box_loss, unit
            )
            if stage < len(config.cascade_ious):
                labels = labels.where(matches.positive, logits[..., 1:].argmax(2))
                regions = _refine(regions, every_offset.detach(), labels, batch.sizes)
                threshold = config.cascade_ious[stage]
                matches = match(regions, valid, targets, threshold, (0.0, threshold))
        return losses


def _of_class(offsets: Tensor, labels: Tensor) -> Tensor:
    """From offsets [B, N, K, 4], those [B, N, 4] of each region's label."""
    return offsets.gather(2, labels[..., None, None].expand(-1, -1, 1, 4))[:, :, 0]


def _refine(regions: Tensor, offsets: Tensor, labels: Tensor, sizes: Tensor) -> Tensor:
    return clip(decode(_of_class(offsets, labels), regions), sizes)
