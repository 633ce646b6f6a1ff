"""The region proposal network.

B images, A anchors per cell, N anchors on a level, S sampled anchors. Maps are [B, C, H, W].
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from frcnn.config import RpnConfig
from frcnn.models.conv import Conv
from frcnn.models.losses import box_loss, objectness_loss
from frcnn.ops.anchors import anchors_at, cell_anchors
from frcnn.ops.boxes import clip, decode, shortest_side, take
from frcnn.ops.matcher import match
from frcnn.ops.nms import suppress
from frcnn.ops.roi import pool
from frcnn.ops.sampler import sample
from frcnn.padded import PaddedBoxes, Targets


class Features(NamedTuple):
    maps: list[Tensor]
    canvas: tuple[int, int]  # the padded input's width and height
    semantics: Tensor  # the backbone's last map, for a head that reads it


class RegionProposer(nn.Module):
    first_cells: Tensor

    def __init__(self, inputs: int, strides: Sequence[int], config: RpnConfig) -> None:
        super().__init__()
        self.config, self.strides = config, tuple(strides)
        first_cells = [
            cell_anchors(sizes, config.anchor_ratios, stride, config.anchor_style)
            for sizes, stride in zip(config.anchor_sizes, strides, strict=True)
        ]
        self.register_buffer("first_cells", torch.stack(first_cells), persistent=False)
        self.per_cell = len(first_cells[0])
        self.hidden = nn.Sequential(
            *(
                Conv.centred(width, config.channels, 3, activation="relu")
                for width in [inputs] + [config.channels] * (config.convs - 1)
            )
        )
        self.score = Conv(config.channels, self.per_cell * (1 + config.softmax), 1)
        self.offset = Conv(config.channels, self.per_cell * 4, 1)
        for name, parameter in self.named_parameters():
            nn.init.normal_(parameter, std=0.01 if name.endswith("weight") else 0.0)

    def _outputs(self, hidden: Tensor) -> tuple[Tensor, Tensor]:
        scores = self.score(hidden).permute(0, 2, 3, 1).float()
        if self.config.softmax:  # A background scores, then A foreground scores
            scores = scores[..., self.per_cell :] - scores[..., : self.per_cell]
        return scores.flatten(1), self.offset(hidden).permute(0, 2, 3, 1).reshape(
            scores.shape[0], -1, 4
        )

    def predict(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """One level's objectness logits [B, N] and offsets [B, N, 4]."""
        return self._outputs(self.hidden(features))

    def anchors(self, features: Features, level: int, index: Tensor | None = None) -> Tensor:
        """A level's anchors [N, 4], or only those at `index`."""
        rows, columns = features.maps[level].shape[2:]
        if index is None:
            index = torch.arange(rows * columns * self.per_cell, device=self.first_cells.device)
        step = self.strides[level], self.strides[level]
        if self.config.anchor_style == "torchvision":
            step = features.canvas[0] // columns, features.canvas[1] // rows
        return anchors_at(index, self.first_cells[level], columns, step)

    @torch.no_grad()
    def propose(self, features: Features, sizes: Tensor, top: tuple[int, int]) -> PaddedBoxes:
        """The proposal layer: top-N, decode, clip, size filter, NMS, top-N."""
        config, (before, after) = self.config, top
        floor = 0.0 if self.training else config.min_score
        each = [self._best(features, sizes, level, before) for level in range(len(features.maps))]
        logits, offsets, anchors = (torch.stack(levels, 1) for levels in zip(*each, strict=True))
        candidates = clip(decode(offsets.float(), anchors).flatten(1, 2), sizes).view_as(anchors)
        objectness = logits.sigmoid().where(logits > -math.inf, -math.inf)
        usable = (shortest_side(candidates) >= config.min_side) & (objectness >= floor)
        return suppress(candidates, objectness.where(usable, -math.inf), config.nms_iou, after)

    def _best(
        self, features: Features, sizes: Tensor, level: int, count: int
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The logits, offsets and anchors of a level's `count` best-scored anchors."""
        logits, offsets = self.predict(features.maps[level])
        if self.config.filter_first:
            every = clip(decode(offsets.float(), self.anchors(features, level)), sizes)
            logits = logits.where(shortest_side(every) >= self.config.min_side, -math.inf)
        # Padding first gives every level, however small, a list of the same length.
        logits, index = F.pad(logits, (0, count), value=-math.inf).topk(count)
        index = index.clamp(max=offsets.shape[1] - 1)
        return logits, take(offsets, index), self.anchors(features, level, index)

    def losses(self, features: Features, sizes: Tensor, targets: Targets) -> dict[str, Tensor]:
        config, rules = self.config, self.config.sampling
        levels = [self.anchors(features, level) for level in range(len(features.maps))]
        anchors = torch.cat(levels).expand(len(sizes), -1, -1)
        usable = torch.ones_like(anchors[..., 0], dtype=torch.bool)
        if config.ignore_border:
            usable = (clip(anchors, sizes) == anchors).all(2)
        matches = match(
            anchors, usable, targets, rules.positive_iou, rules.negative_iou, best_per_object=True
        )
        drawn, matches = sample(matches, rules.count, rules.positive_fraction)
        logits, offsets = self._predict_at(features.maps, drawn)
        objects = take(targets.boxes, matches.best)
        return {
            "rpn_score": objectness_loss(logits, matches),
            "rpn_box": box_loss(offsets, take(anchors, drawn), objects, matches, config.box_loss),
        }

    def _predict_at(self, maps: list[Tensor], index: Tensor) -> tuple[Tensor, Tensor]:
        """What `predict` gives the anchors at `index` [B, S], counted across all levels.

        The loss sees few anchors, so running the layers on just the cells around those spares the
        backward pass over whole maps.
        """
        cell = index // self.per_cell
        level, rows, columns, local = (torch.zeros_like(cell) for _ in range(4))
        first = 0
        for number, level_map in enumerate(maps):
            here, (height, width) = cell >= first, level_map.shape[2:]
            level, local = level.masked_fill(here, number), torch.where(here, cell - first, local)
            rows, columns = rows.masked_fill(here, height), columns.masked_fill(here, width)
            first += height * width
        centre = torch.stack([local % columns, local // columns], 2)
        limit = torch.stack([columns, rows], 2).flatten(0, 1)[..., None]

        reach = len(self.hidden)
        side = 2 * reach + 1
        windows = torch.cat([centre - side / 2, centre + side / 2], 2)
        patches = pool([m.permute(0, 2, 3, 1) for m in maps], windows, level, side, side, 1)
        patches = patches.flatten(0, 1)
        for conv in self.hidden:
            # Cells off the map stand for the convolution's zero padding.
            steps = torch.arange(-reach, reach + 1, device=index.device)
            places = centre.flatten(0, 1)[..., None] + steps
            inside = (places >= 0) & (places < limit)
            patches = patches * (inside[:, 1, :, None] & inside[:, 0, None, :])[..., None]
            weight = conv.get_parameter("weight").permute(0, 2, 3, 1).flatten(1)
            if reach > 1:
                patches = patches.unfold(1, 3, 1).unfold(2, 3, 1).permute(0, 1, 2, 4, 5, 3)
            reach -= 1
            patches = patches.reshape(len(patches), 2 * reach + 1, 2 * reach + 1, -1)
            patches = F.linear(patches, weight, conv.get_parameter("bias")).relu()
        logits, offsets = self._outputs(patches.view(*index.shape, 1, -1).permute(0, 3, 1, 2))
        own = torch.arange(index.shape[1], device=index.device) * self.per_cell
        own = own + index % self.per_cell
        return logits.gather(1, own), take(offsets, own).float()
