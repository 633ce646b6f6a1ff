"""Selective search (Uijlings et al., 2013): many hierarchies of regions, ranked together."""

from itertools import product
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from frcnn.config import SearchMode
from frcnn.errors import SettingsError
from frcnn.media.image import ImageLike, Size, decode
from frcnn.parallel import map_ahead
from frcnn.proposals.colour import convert, pixel_bins, smooth
from frcnn.proposals.grouping import describe, group
from frcnn.proposals.segmentation import segment, sorted_edges

LONG_SIDE = 500
MIN_SIDE = 14


class Strategies(NamedTuple):
    spaces: tuple[str, ...]
    terms: tuple[str, ...]
    """Colour, Texture, Size and Fill."""
    ks: tuple[int, ...]


MODES = {
    "single": Strategies(("hsv",), ("CTSF",), (100,)),
    "fast": Strategies(("hsv", "lab"), ("CTSF", "TSF"), (50, 100)),
    "quality": Strategies(
        ("hsv", "lab", "rgi", "h", "i"), ("CTSF", "TSF", "F", "S"), (50, 100, 150, 300)
    ),
}


def selective_search(
    image: ImageLike, mode: SearchMode = "fast", seed: int = 0
) -> NDArray[np.float32]:
    """Proposals [N, 4] as x1, y1, x2, y2 in the pixels of `image`, best first.

    `image` is a path, PIL image or RGB array, and `mode` is `single`, `fast` or `quality`. `seed`
    fixes the random part of the order. Raises `FrcnnError` for an unreadable image or another mode.
    """
    if mode not in MODES:
        raise SettingsError(f"There is no search mode {mode!r}. Choose from {', '.join(MODES)}.")
    decoded = decode(image, needed=_working_size)
    rgb = working_pixels(decoded.image, decoded.size)
    return enlarge(search(rgb, mode, seed), rgb, decoded.size)


def _working_size(width: int, height: int) -> Size:
    scale = min(LONG_SIDE / max(width, height), 1)
    return max(round(width * scale), 1), max(round(height * scale), 1)


def working_pixels(image: Image.Image, size: Size) -> NDArray[np.uint8]:
    """What is searched: an image whose full `size` is given, shrunk to at most LONG_SIDE."""
    return np.asarray(image.resize(_working_size(*size), Image.Resampling.BILINEAR, reducing_gap=3))


def enlarge(boxes: np.ndarray, rgb: np.ndarray, size: Size) -> NDArray[np.float32]:
    """From the working pixels `rgb` back to the full `size`."""
    return (boxes * np.tile(size, 2) / np.tile(rgb.shape[1::-1], 2)).astype(np.float32)


def search(rgb: NDArray[np.uint8], mode: SearchMode, seed: int = 0) -> NDArray[np.int32]:
    spaces, terms, ks = MODES[mode]

    def prepare(space: str) -> tuple[np.ndarray, ...]:
        image = convert(rgb, space)
        smoothed = smooth(image)
        # Contrast counts in steps of two levels, and that of hue, which is noisy, in steps of four.
        steps = np.array([4 if space[0] == "h" else 2, 2, 2], np.float32)[: len(image), None, None]
        return *sorted_edges(smoothed / steps), pixel_bins(image, smoothed)

    def hierarchies(job: tuple[tuple[np.ndarray, ...], int]) -> list[np.ndarray]:
        (edges, weights, bins), k = job
        regions = describe(segment(edges, weights, *rgb.shape[:2], float(k), k), bins)
        return [group(regions, np.array([term in chosen for term in "CTSF"])) for chosen in terms]

    jobs = product(map_ahead(prepare, spaces), ks)
    found = [boxes for several in map_ahead(hierarchies, jobs) for boxes in several]
    # The last merge has position 1. Chance keeps large regions from always coming first.
    positions = np.concatenate([np.arange(len(boxes), 0, -1) for boxes in found])
    ranks = positions * np.random.default_rng(seed).random(len(positions))
    boxes = np.concatenate(found)[np.argsort(ranks)]
    boxes = boxes[(boxes[:, 2:] - boxes[:, :2]).min(1) >= MIN_SIDE]
    _, first = np.unique(boxes @ (LONG_SIDE + 1) ** np.arange(4), return_index=True)
    return boxes[np.sort(first)]
