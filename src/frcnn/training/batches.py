"""Training batches. Each depends only on the seed and its place in the run."""

import math
from collections.abc import Generator, Sequence
from dataclasses import dataclass
from itertools import batched

import numpy as np
import torch
from msgspec.structs import replace
from torch import Tensor

from frcnn.config import Config, Recipe
from frcnn.data.sample import Boxes, Sample
from frcnn.media.image import Size
from frcnn.padded import Batch, PaddedBoxes, Targets, stack_padded
from frcnn.parallel import map_ahead
from frcnn.training.augment import View, augment, resample

# The zoom and the mirroring of each fixed view, the most useful first.
_VIEWS = (1.0, False), (1.0, True), (0.8, False), (1.25, True)
_HINT_STRIDE = 16
_IN_A_TURN = 8  # batches


@dataclass(frozen=True)
class Batches:
    samples: Sequence[Sample]
    proposals: Sequence[Boxes] | None
    config: Config
    recipe: Recipe
    classes: int = 0
    """How many there are, if some images leave any of them unasked."""
    hints: Sequence[Tensor] = ()
    """A teacher's features of the first samples."""
    canvas_multiple: int = 32
    """Canvases grow in steps of this, which bounds the number of shapes."""
    rank: int = 0
    ranks: int = 1
    ahead: bool = True
    """Build batches while the network runs. On a CPU, that would hold up all of its threads."""

    def __len__(self) -> int:
        return len(self.plan(0))

    def plan(self, epoch: int) -> list[list[int]]:
        """This process's batches of an epoch. Wide and tall images would need a square canvas."""
        rng = np.random.default_rng([self.recipe.seed, epoch])
        order = rng.permutation(len(self.samples))
        wide = np.array([sample.width >= sample.height for sample in self.samples])[order]
        batches = []
        for group in filter(len, (order[~wide], order[wide])):
            size = min(self.recipe.batch_size, math.ceil(len(group) / self.ranks))
            batches += np.resize(group, (math.ceil(len(group) / size), size)).tolist()
        turns = np.resize(
            rng.permutation(len(batches)), (-(-len(batches) // self.ranks), self.ranks)
        )
        return [batches[turn] for turn in turns[:, self.rank]]

    def epoch(self, epoch: int, start: int = 0) -> Generator[tuple[list[int], Batch], None, None]:
        """The batches from number `start` on, each with the indices of its samples."""
        plan = self.plan(epoch)[start:]
        for turn in [plan] if self.ahead else batched(plan, _IN_A_TURN):
            built = map_ahead(lambda indices: (indices, self.build(indices, epoch)), turn)
            yield from built if self.ahead else list(built)

    def build(self, indices: Sequence[int], epoch: int) -> Batch:
        """Fresh views for a backbone that trains, and the recipe's fixed ones for a frozen one."""
        if not self.recipe.views:
            return self._stack(indices, epoch, self.recipe)
        views = [view for view in _VIEWS[: self.recipe.views] if self.recipe.flip or not view[1]]
        zoom, mirror = views[(epoch + indices[0]) % len(views)]
        fixed = replace(self.recipe, scale_jitter=(zoom, zoom), crop=1, colour_jitter=0)
        if self.config.trunk is None:
            return self._stack(indices, epoch, fixed, mirror)
        # The trunk's branch has less to learn, so half of the images serve it.
        trunk = self._stack(indices[: math.ceil(len(indices) / 2)], epoch, fixed, mirror)
        return self._stack(indices, epoch, self.recipe)._replace(trunk=trunk)

    def _stack(
        self, indices: Sequence[int], epoch: int, recipe: Recipe, mirror: bool | None = None
    ) -> Batch:
        samples, settings = [self.samples[i] for i in indices], self.config.input
        sizes = np.array([settings.resized(sample.width, sample.height) for sample in samples])
        # Cropping recipes fill a typical canvas; the others must hold every image whole.
        extent = np.median(sizes, 0) * recipe.crop if recipe.crop < 1 else sizes.max(0)
        if mirror is not None:
            extent = np.ceil(extent * recipe.scale_jitter[0])
        width, height = (
            math.ceil(max(side, 64) / self.canvas_multiple) * self.canvas_multiple
            for side in extent
        )
        views = [
            augment(
                sample,
                None if self.proposals is None else self.proposals[index],
                (width, height),
                settings,
                recipe,
                np.random.default_rng([recipe.seed, epoch, index]),
                mirror,
            )
            for index, sample in zip(indices, samples, strict=True)
        ]
        images = np.zeros((len(views), height, width, 3), np.uint8)
        for canvas, view in zip(images, views, strict=True):
            canvas[: view.pixels.shape[0], : view.pixels.shape[1]] = view.pixels
        boxes, valid = stack_padded([view.boxes for view in views])
        labels, ignore = (
            stack_padded(rows)[0] for rows in ([v.labels for v in views], [v.ignore for v in views])
        )
        proposals = [view.proposals for view in views if view.proposals is not None]
        unasked = np.array([np.isin(range(self.classes), sample.unasked) for sample in samples])
        return Batch(
            torch.from_numpy(images),
            torch.tensor([view.pixels.shape[1::-1] for view in views], dtype=torch.float32),
            Targets(boxes, labels, ignore, valid),
            PaddedBoxes.unscored(*stack_padded(proposals)) if proposals else None,
            torch.from_numpy(unasked) if self.classes else None,
            self._hints(indices, views, (width, height)) if self.hints else None,
        )

    def _hints(self, indices: Sequence[int], views: Sequence[View], canvas: Size) -> Tensor:
        shape = canvas[1] // _HINT_STRIDE, canvas[0] // _HINT_STRIDE
        hints = torch.zeros(len(views), len(self.hints[0]), *shape)
        for slot, index, view in zip(hints, indices, views, strict=True):
            if index < len(self.hints):
                x1, y1, x2, y2 = view.window
                x, y = np.divide(canvas, view.pixels.shape[1::-1]).tolist()
                padded = x1, y1, x1 + x * (x2 - x1), y1 + y * (y2 - y1)
                slot.copy_(resample(self.hints[index], padded, shape))
        return hints
