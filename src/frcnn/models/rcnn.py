"""The detector. Given proposals it is Fast R-CNN; with its own RPN it is Faster R-CNN.

It is one branch, or two that learn apart and whose opinions of the same regions are averaged.
B images, N regions, K classes. Every shape depends only on the settings and the input's shape.
"""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from frcnn.config import Config, HeldOut
from frcnn.models.branch import Branch
from frcnn.models.rpn import Features
from frcnn.ops.boxes import clip, shortest_side
from frcnn.ops.nms import soft_suppress, trim, vote
from frcnn.padded import Batch, PaddedBoxes


class RCNN(Branch):
    held_out: HeldOut | None = None

    def __init__(
        self,
        config: Config,
        classes: Sequence[str],
        backbone_weights: Mapping[str, Tensor] | None = None,
        trunk_weights: Mapping[str, Tensor] | None = None,
    ) -> None:
        super().__init__(config, len(classes), backbone_weights)
        self.classes = tuple(classes)
        self.trunk = (
            Branch(config.trunk_branch(), len(classes), trunk_weights) if config.trunk else None
        )
        if self.trunk:
            self.trunk.backbone.requires_grad_(False)

    @property
    def branches(self) -> list[Branch]:
        return [self] if self.trunk is None else [self, self.trunk]

    def forward(
        self, images: Tensor, sizes: Tensor, min_score: Tensor, proposals: PaddedBoxes | None = None
    ) -> PaddedBoxes:
        """Detections that score above `min_score`, a scalar, best first."""
        features = [branch.features(images, sizes) for branch in self.branches]
        regions, _, _, valid = trim(proposals or self._propose(features, sizes))

        scores, boxes, regions = self.branches[-1].judge(features[-1], regions, valid, sizes)
        if self.config.trunk:
            own, share = self.judge(features[0], regions, valid, sizes), self.config.trunk.share
            scores, boxes = own.scores.lerp(scores, share), own.boxes.lerp(boxes, share)

        config = self.config.head
        boxes = clip(boxes.flatten(1, 2), sizes).view_as(boxes)
        usable = valid[:, None] & (shortest_side(boxes) >= config.min_side)
        contenders = scores.where(usable & (scores > min_score), -torch.inf)
        found = soft_suppress(boxes, contenders, config, min_score)
        if config.vote_sigma:
            found = vote(found, boxes, scores.where(usable, 0.0), config.vote_sigma)
        return found

    def losses(
        self, batch: Batch, *, rpn: bool = True, head: bool = True, reader: Tensor | None = None
    ) -> dict[str, Tensor]:
        """Each branch has losses of its own. Under one loss, the stronger would do all the work."""
        losses = super().losses(batch, rpn=rpn, head=head, reader=reader)
        if self.trunk is not None:
            others = self.trunk.losses(batch.trunk or batch, rpn=rpn, head=head)
            losses |= {f"trunk_{name}": loss for name, loss in others.items()}
        return losses

    def _propose(self, features: list[Features], sizes: Tensor) -> PaddedBoxes:
        assert self.config.rpn is not None, "Fast R-CNN needs proposals"
        each = [
            trim(branch.rpn.propose(maps, sizes, self.config.rpn.test_top))
            for branch, maps in zip(self.branches, features, strict=True)
            if branch.rpn
        ]
        return PaddedBoxes(*(torch.cat(field, 1) for field in zip(*each, strict=True)))
