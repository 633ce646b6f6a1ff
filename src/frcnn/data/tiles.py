"""Cutting a large image into overlapping squares."""

import math

import numpy as np
from msgspec.structs import replace

from frcnn.data.augment import OBJECT_SHARE, crop_boxes
from frcnn.data.sample import Sample
from frcnn.errors import SettingsError
from frcnn.media.image import Size

OVERLAP = 0.25
MAX_TILES = 10_000

Window = tuple[int, int, int, int]


def tile_windows(size: Size, tile: int) -> list[Window]:
    """Evenly spaced tiles that overlap by at least a quarter. None if one would hold the image."""
    if tile < 32:
        raise SettingsError(f"A tile of {tile} pixels is too small. Use 32 or more, or 0 for none.")
    counts = [max(math.ceil((side - tile) / (tile * (1 - OVERLAP))), 0) + 1 for side in size]
    if math.prod(counts) > MAX_TILES:
        raise SettingsError(
            f"That makes over the limit of {MAX_TILES:,} tiles. Use a larger --tile."
        )
    xs, ys = (
        np.linspace(0, max(side - tile, 0), count).round().astype(int).tolist()
        for side, count in zip(size, counts, strict=True)
    )
    windows = [(x, y, min(x + tile, size[0]), min(y + tile, size[1])) for y in ys for x in xs]
    return windows if len(windows) > 1 else []


def with_tiles(sample: Sample, tile: int) -> list[Sample]:
    """What tiled detection would look at, as training samples: the whole image, then its tiles."""
    samples = [sample]
    for window in tile_windows((sample.width, sample.height), tile):
        corner, size = np.array(window[:2]), np.subtract(window[2:], window[:2])
        boxes, share = crop_boxes(sample.boxes, corner, size)
        seen = share > 0
        samples.append(
            replace(
                sample,
                width=int(size[0]),
                height=int(size[1]),
                boxes=boxes[seen],
                labels=sample.labels[seen],
                ignore=(sample.ignore | (share < OBJECT_SHARE))[seen],
                areas=None,
                window=window,
            )
        )
    return samples
