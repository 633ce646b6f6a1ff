"""Cutting a large image into overlapping squares."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from frcnn.config import Intensity
from frcnn.data.sample import Boxes, Sample
from frcnn.errors import SettingsError
from frcnn.media.image import Size
from frcnn.parallel import map_ahead
from frcnn.progress import track

OBJECT_SHARE = 0.4  # an object that a crop leaves less of becomes an ignored region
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


def crop_boxes(
    boxes: np.ndarray, corner: np.ndarray, size: np.ndarray
) -> tuple[Boxes, NDArray[np.float64]]:
    """Boxes as a window sees them, and the share of each that it sees."""
    seen = (boxes - np.tile(corner, 2)).clip(0, np.tile(size, 2))
    areas = [(b[:, 2:] - b[:, :2]).prod(1) for b in (seen, boxes)]
    return seen.astype(np.float32), areas[0] / np.maximum(areas[1], 1e-9)


def tile_samples(sample: Sample, tile: int) -> dict[Window, Sample]:
    """Each tile's size and labels. Their paths still name the whole image."""
    tiles = {}
    for window in tile_windows((sample.width, sample.height), tile):
        width, height = window[2] - window[0], window[3] - window[1]
        boxes, share = crop_boxes(sample.boxes, np.array(window[:2]), np.array([width, height]))
        seen, ignore = share > 0, sample.ignore | (share < OBJECT_SHARE)
        objects = boxes[seen], sample.labels[seen], ignore[seen]
        tiles[window] = Sample(
            sample.file, width, height, *objects, sample.id, unasked=sample.unasked
        )
    return tiles


@contextmanager
def with_tiles(
    samples: list[Sample], tile: int | None, intensity: Intensity | None = None
) -> Iterator[list[Sample]]:
    """The samples and their tiles, cut into a scratch folder to spare repeated decoding."""
    if not tile:
        yield samples
        return

    def cut(number: int) -> list[Sample]:
        image, parts = samples[number].read(intensity=intensity), []
        for window, part in tile_samples(samples[number], tile).items():
            path = Path(folder, f"{number}-{part.path.stem[:100]}@{window[0]},{window[1]}.png")
            image.crop(window).save(path, compress_level=1)
            parts.append(replace(part, file=path))
        return parts

    with TemporaryDirectory(prefix="frcnn-tiles-") as folder:
        cuts = track(map_ahead(cut, range(len(samples))), "Cutting tiles", len(samples))
        yield [*samples, *(part for parts in cuts for part in parts)]
