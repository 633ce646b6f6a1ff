"""A training view of an image: rescaled, cropped, flipped and recoloured, with its boxes."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor
from torch.nn import functional as F

from frcnn.config import InputConfig, Recipe
from frcnn.data.sample import Boxes, Sample
from frcnn.data.tiles import OBJECT_SHARE, crop_boxes
from frcnn.media.image import Size

_GREY = np.array([0.299, 0.587, 0.114])


Window = tuple[float, float, float, float]


class View(NamedTuple):
    pixels: NDArray[np.uint8]
    boxes: Boxes
    labels: NDArray[np.int64]
    ignore: NDArray[np.bool_]
    proposals: Boxes | None
    window: Window
    """Where its first and last corner lie in the image, as fractions. A flip exchanges the xs."""


def augment(
    sample: Sample,
    proposals: Boxes | None,
    canvas: Size,
    config: InputConfig,
    recipe: Recipe,
    rng: np.random.Generator,
    mirror: bool | None = None,
) -> View:
    """A random view that fits `canvas`. `mirror` settles the flip."""
    full = np.array([sample.width, sample.height])
    zoom = np.exp(rng.uniform(*np.log(recipe.scale_jitter)))
    scaled = np.maximum(np.round(np.multiply(config.resized(*full.tolist()), zoom)), 1).astype(int)
    size = np.minimum(scaled, canvas)
    corner = rng.integers(scaled - size + 1)
    flip = recipe.flip and rng.random() < 0.5 if mirror is None else mirror

    shrink = (scaled / full).max()
    image = sample.read(
        lambda width, height: (int(width * shrink) + 1, int(height * shrink) + 1), config.intensity
    )
    window = np.concatenate([corner, corner + size]) / np.tile(scaled, 2) * np.tile(image.size, 2)
    image = image.resize(size.tolist(), Image.Resampling.BILINEAR, tuple(window))
    if flip:
        image = image.transpose(Image.Transpose.FLIP_LEFT_RIGHT)
    if recipe.colour_jitter:
        image = _recolour(
            image, *rng.uniform(1 - recipe.colour_jitter, 1 + recipe.colour_jitter, 3)
        )

    def follow(boxes: Boxes) -> tuple[Boxes, NDArray[np.float64]]:
        moved, share = crop_boxes(boxes * np.tile(scaled / full, 2), corner, size)
        if flip:
            moved[:, [0, 2]] = size[0] - moved[:, [2, 0]]
        return moved, share

    boxes, share = follow(sample.boxes)
    if proposals is not None:
        proposals, seen = follow(proposals)
        proposals = proposals[seen > 0]
    ignore = sample.ignore | (share < OBJECT_SHARE)
    keep = share > 0
    x1, y1, x2, y2 = (np.concatenate([corner, corner + size]) / np.tile(scaled, 2)).tolist()
    objects = boxes[keep], sample.labels[keep], ignore[keep]
    return View(
        np.asarray(image), *objects, proposals, (x2, y1, x1, y2) if flip else (x1, y1, x2, y2)
    )


def resample(features: Tensor, window: Window, shape: Sequence[int]) -> Tensor:
    """A `window` of `features` [C, H, W], at `shape`. Beyond the map's edges it is zero."""
    x1, y1, x2, y2 = window
    placing = torch.tensor([[[x2 - x1, 0, x1 + x2 - 1], [0, y2 - y1, y1 + y2 - 1]]])
    grid = F.affine_grid(placing.float(), [1, 1, *shape], align_corners=False)
    values = F.grid_sample(features[None].float(), grid, "bilinear", "border", align_corners=False)
    return values[0] * (grid[0].abs() <= 1).all(2)


def _recolour(
    image: Image.Image, brightness: float, contrast: float, saturation: float
) -> Image.Image:
    """All three changes are linear, so one matrix makes them in a single pass."""
    mixing = saturation * np.eye(3) + (1 - saturation) * _GREY
    matrix = np.column_stack([brightness * contrast * mixing, np.full(3, 118 * (1 - contrast))])
    return image.convert("RGB", tuple(matrix.flat))
