"""Training batches. Each depends only on the seed and its place in the run."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch

from frcnn.accelerate.distributed import rank, ranks
from frcnn.config import InputConfig, Recipe
from frcnn.data.sample import Boxes, Sample
from frcnn.padded import Batch, PaddedBoxes, Targets, stack_padded
from frcnn.parallel import map_ahead
from frcnn.training.augment import augment


@dataclass(frozen=True)
class Batches:
    samples: Sequence[Sample]
    proposals: Sequence[Boxes] | None
    config: InputConfig
    recipe: Recipe
    canvas_multiple: int = 32
    """Canvases grow in steps of this, which bounds the number of shapes."""
    rank: int = 0
    ranks: int = 1
    workers: int = 0

    def __len__(self) -> int:
        return math.ceil(len(self.samples) / (self.recipe.batch_size * self.ranks))

    def plan(self, epoch: int) -> list[list[int]]:
        """This process's batches of an epoch. Wide images go with wide ones, to save padding."""
        rng = np.random.default_rng([self.recipe.seed, epoch])
        size = min(self.recipe.batch_size, math.ceil(len(self.samples) / self.ranks))
        order = np.resize(rng.permutation(len(self.samples)), len(self) * self.ranks * size)
        wide = [self.samples[i].width >= self.samples[i].height for i in order.tolist()]
        batches = rng.permutation(order[np.argsort(wide, kind="stable")].reshape(-1, size))
        return batches[self.rank :: self.ranks].tolist()

    def epoch(self, epoch: int, start: int = 0) -> Iterator[tuple[list[int], Batch]]:
        """The batches from number `start` on, each with the indices of its samples."""
        plan = self.plan(epoch)[start:]
        return map_ahead(lambda indices: (indices, self.build(indices, epoch)), plan, self.workers)

    def build(self, indices: Sequence[int], epoch: int) -> Batch:
        samples, crop = [self.samples[i] for i in indices], self.recipe.crop
        sizes = np.array([self.config.resized(sample.width, sample.height) for sample in samples])
        # Cropping recipes fill a typical canvas; the others must hold every image whole.
        extent = np.median(sizes, 0) * crop if crop < 1 else sizes.max(0)
        width, height = (
            math.ceil(max(side, 64) / self.canvas_multiple) * self.canvas_multiple
            for side in extent
        )
        views = [
            augment(
                sample,
                None if self.proposals is None else self.proposals[index],
                (width, height),
                self.config,
                self.recipe,
                np.random.default_rng([self.recipe.seed, epoch, index]),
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
        return Batch(
            torch.from_numpy(images),
            torch.tensor([view.pixels.shape[1::-1] for view in views], dtype=torch.float32),
            Targets(boxes, labels, ignore, valid),
            PaddedBoxes.unscored(*stack_padded(proposals)) if proposals else None,
        )


def batches_for(
    device: torch.device,
    samples: Sequence[Sample],
    proposals: Sequence[Boxes] | None,
    config: InputConfig,
    recipe: Recipe,
) -> Batches:
    """This process's batches. A GPU wants few shapes; a CPU, no loader threads in its way."""
    multiple, workers = (64 if device.type == "cuda" else 32), int(device.type == "cpu")
    return Batches(samples, proposals, config, recipe, multiple, rank(), ranks(), workers)
