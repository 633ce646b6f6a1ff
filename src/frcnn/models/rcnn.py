"""The detector. Given proposals it is Fast R-CNN; with its own RPN it is Faster R-CNN.

B images, N regions, K classes. Every shape depends only on the settings and the input's shape.
"""

from collections.abc import Mapping, Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn

from frcnn.config import Config, HeldOut
from frcnn.errors import ModelError
from frcnn.models.backbone import Backbone
from frcnn.models.box_head import BoxHead
from frcnn.models.losses import box_loss, class_loss
from frcnn.models.pyramid import Pyramid
from frcnn.models.rpn import Features, RegionProposer
from frcnn.ops.boxes import clip, decode, iou, shortest_side, take
from frcnn.ops.matcher import match
from frcnn.ops.nms import soft_suppress, trim, vote
from frcnn.ops.roi import pool_regions
from frcnn.ops.sampler import sample
from frcnn.padded import Batch, PaddedBoxes, Targets


class RCNN(nn.Module):
    pixel_scale: Tensor
    pixel_shift: Tensor
    held_out: HeldOut | None = None

    def __init__(
        self,
        config: Config,
        classes: Sequence[str],
        backbone_weights: Mapping[str, Tensor] | None = None,
    ) -> None:
        super().__init__()
        self.config, self.classes = config, tuple(classes)
        mean, std = torch.tensor(config.input.mean), torch.tensor(config.input.std)
        self.register_buffer("pixel_scale", 1 / (255 * std), persistent=False)
        self.register_buffer("pixel_shift", -mean / std, persistent=False)

        self.backbone = Backbone(config.backbone, backbone_weights)
        channels, self.strides = self.backbone.channels[0], self.backbone.strides
        if any(coarse not in (fine, 2 * fine) for fine, coarse in pairwise(self.strides)):
            raise ModelError(
                f"The strides of {config.backbone.name} do not double: {self.strides}."
            )
        self.pyramid: nn.Module = nn.Identity()
        rpn_strides = list(self.strides)
        if config.pyramid:
            self.pyramid = Pyramid(self.backbone.channels, config.pyramid)
            channels = config.pyramid.channels
            rpn_strides += [2 * self.strides[-1]] * config.pyramid.extra_level
        self.rpn = RegionProposer(channels, rpn_strides, config.rpn) if config.rpn else None
        self.heads = nn.ModuleList(
            BoxHead(channels, len(classes), config.head, stage)
            for stage in range(1 + len(config.head.cascade_ious))
        )
        self.to(memory_format=torch.channels_last)

    def features(self, images: Tensor, sizes: Tensor) -> Features:
        """The shared maps of `images` [B, H, W, 3], from 0 to 255, whose true `sizes` are given."""
        _, height, width, _ = images.shape
        rows = torch.arange(height, device=sizes.device) < sizes[:, 1:]
        columns = (torch.arange(width, device=sizes.device) < sizes[:, :1])[..., None]
        # Padding is zero after normalising. Whole rows vectorise; runs of three channels do not.
        scale, shift = (
            (columns * value).flatten(1)[:, None] for value in (self.pixel_scale, self.pixel_shift)
        )
        x = images.flatten(2).float().mul(scale).add_(shift).mul_(rows[..., None].float())
        x = x.unflatten(2, (width, 3)).permute(0, 3, 1, 2)
        return Features(self.pyramid(self.backbone(x)), (width, height))

    def forward(
        self, images: Tensor, sizes: Tensor, min_score: Tensor, proposals: PaddedBoxes | None = None
    ) -> PaddedBoxes:
        """Detections that score above `min_score`, a scalar, best first."""
        features = self.features(images, sizes)
        if proposals is None:
            assert self.rpn is not None, "Fast R-CNN needs proposals"
            proposals = self.rpn.propose(features, sizes, self.rpn.config.test_top)
        regions, _, _, valid = trim(proposals)

        opinions = []
        for stage, head in enumerate(self.heads, 1):
            logits, offsets = head(self._pool(features, regions, valid))
            opinions.append(logits.softmax(2)[..., 1:])
            if stage < len(self.heads):
                regions = _refine(regions, offsets, logits[..., 1:].argmax(2), sizes)

        config = self.config.head
        scores = torch.stack(opinions).mean(0).transpose(1, 2)
        boxes = decode(offsets.transpose(1, 2), regions[:, None])
        boxes = clip(boxes.flatten(1, 2), sizes).view_as(boxes)
        usable = valid[:, None] & (shortest_side(boxes) >= config.min_side)
        contenders = scores.where(usable & (scores > min_score), -torch.inf)
        found = soft_suppress(boxes, contenders, config, min_score)
        if config.vote_sigma:
            found = vote(found, boxes, scores.where(usable, 0.0), config.vote_sigma)
        return found

    def losses(self, batch: Batch, *, rpn: bool = True, head: bool = True) -> dict[str, Tensor]:
        """The losses of the chosen parts. The head learns from the batch's proposals, if any."""
        images, sizes, targets, proposals = batch
        features = self.features(images, sizes)
        losses = self.rpn.losses(features, sizes, targets) if rpn and self.rpn else {}
        if head:
            if proposals is None:
                assert self.rpn is not None, "Fast R-CNN needs proposals"
                proposals = self.rpn.propose(features, sizes, self.rpn.config.train_top)
            losses |= self._head_losses(features, sizes, targets, proposals)
        return losses

    def _pool(self, features: Features, regions: Tensor, valid: Tensor) -> Tensor:
        return pool_regions(features.maps, self.strides, regions, valid, self.config.head)

    def _head_losses(
        self, features: Features, sizes: Tensor, targets: Targets, proposals: PaddedBoxes
    ) -> dict[str, Tensor]:
        config, rules = self.config.head, self.config.head.sampling
        # The objects join the candidates, so that there are positives from the first step.
        regions = torch.cat([proposals.boxes, targets.boxes], 1)
        valid = torch.cat([proposals.valid, targets.valid & ~targets.ignore], 1)
        matches = match(regions, valid, targets, rules.positive_iou, rules.negative_iou)
        drawn, matches = sample(matches, rules.count, rules.positive_fraction)
        regions, valid = take(regions, drawn), matches.positive | matches.negative

        losses = {}
        for stage, head in enumerate(self.heads):
            logits, every_offset = head(self._pool(features, regions, valid))
            labels = targets.labels.gather(1, matches.best).where(matches.positive, 0)
            objects = take(targets.boxes, matches.best)
            offsets = _of_class(every_offset, labels)
            certainty = torch.ones_like(labels, dtype=torch.float32)
            if config.iou_aware:
                certainty = iou(decode(offsets.detach(), regions), objects)
            unit = head.get_buffer("offset_std")[labels]
            suffix = f"_{stage + 1}" if stage else ""
            losses[f"class{suffix}"] = class_loss(logits, labels, certainty, matches)
            losses[f"box{suffix}"] = box_loss(
                offsets, regions, objects, matches, config.box_loss, unit
            )
            if stage < len(config.cascade_ious):
                labels = labels.where(matches.positive, logits[..., 1:].argmax(2))
                regions = _refine(regions, every_offset.detach(), labels, sizes)
                threshold = config.cascade_ious[stage]
                matches = match(regions, valid, targets, threshold, (0.0, threshold))
        return losses


def _of_class(offsets: Tensor, labels: Tensor) -> Tensor:
    """From offsets [B, N, K, 4], those [B, N, 4] of each region's label."""
    return offsets.gather(2, labels[..., None, None].expand(-1, -1, 1, 4))[:, :, 0]


def _refine(regions: Tensor, offsets: Tensor, labels: Tensor, sizes: Tensor) -> Tensor:
    return clip(decode(_of_class(offsets, labels), regions), sizes)
