"""Captions that never cover each other, and a legend where there is no room for them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from frcnn.media.fonts import lettering

Colour = tuple[int, int, int]


class Caption(NamedTuple):
    words: Sequence[str]
    colour: Colour
    size: int

    @property
    def extent(self) -> tuple[int, int]:
        masks = [lettering(word, self.size) for word in self.words]
        return sum(mask.width + self._gap for mask in masks) + self._gap, masks[0].height

    @property
    def _gap(self) -> int:
        return self.size // 4

    def paste(self, image: Image.Image, x: int, y: int) -> None:
        width, height = self.extent
        image.paste(self.colour, (x, y, x + width, y + height))
        ink = "black" if np.dot(self.colour, (0.3, 0.59, 0.11)) > 128 else "white"
        for word in self.words:
            mask = lettering(word, self.size)
            image.paste(ink, (x + self._gap, y), mask)
            x += mask.width + self._gap


def text_size(image: Image.Image, side: float = np.inf) -> int:
    """In proportion to the picture, but smaller beside objects whose `side` is small."""
    largest, smallest = max(image.size) / 40, max(image.size) / 160
    # Halving in steps keeps a video's captions from changing with every frame.
    size = next((s for s in (largest, largest / 2) if s <= 0.4 * side), smallest)
    return max(round(size), 11)


def place_captions(image: Image.Image, boxes: NDArray, captions: Sequence[Caption]) -> int:
    """Caption each box that has room, the first box first. Returns how many had none."""
    taken, count = np.empty((len(captions), 4), int), 0
    for (left, top, _, bottom), caption in zip(boxes.round().astype(int), captions, strict=True):
        width, height = caption.extent
        x = max(min(left, image.width - width), 0)
        for y in np.clip((top - height, top, bottom - height), 0, max(image.height - height, 0)):
            near, far = taken[:count, :2], taken[:count, 2:]
            if not ((near < (x + width, y + height)) & (far > (x, y))).all(1).any():
                caption.paste(image, x, y)
                taken[count], count = (x, y, x + width, y + height), count + 1
                break
    return len(captions) - count


def place_legend(image: Image.Image, captions: Sequence[Caption], *, top: bool = False) -> None:
    """Side by side along the bottom or top edge, in as many rows as they need."""
    x = row = 0
    for caption in captions:
        width, height = caption.extent
        if x and x + width > image.width:
            x, row = 0, row + 1
        caption.paste(image, x, row * height if top else image.height - (row + 1) * height)
        x += width
