"""From an image to the network's inputs: decoding, tiling, resizing and finding proposals."""

import os
from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image

from frcnn.config import Config, InputConfig
from frcnn.data.sample import Boxes, Sample
from frcnn.data.tiles import Window, tile_windows
from frcnn.errors import SettingsError
from frcnn.inference.engines.protocol import Input
from frcnn.media.image import ImageLike, Size, decode, is_rgb
from frcnn.proposals.files import checked_boxes

Source = ImageLike | Sample
Proposals = ArrayLike | Literal["selective-search"] | None


class Prepared(NamedTuple):
    """An image, ready to run. Tiles are cut as they are needed, so that few are in memory."""

    size: Size
    whole: Input
    tiles: Sequence[Window] = ()
    cut: Callable[[Window], Input] | None = None


def prepare(
    source: Source, config: Config, proposals: Proposals = None, tile: int | None = None
) -> Prepared:
    settings = config.input
    tile = settings.tile if tile is None else tile
    if isinstance(proposals, str | os.PathLike) and proposals != "selective-search":
        raise SettingsError(
            f'proposals takes "selective-search" or boxes [N, 4], not {str(proposals)!r}. '
            "For a proposal file, use frcnn.evaluate or frcnn detect --proposals."
        )
    search = isinstance(proposals, str) or (proposals is None and config.rpn is None)
    if tile and not search and proposals is not None:
        raise SettingsError("Given proposals cannot be combined with tiles. Pass --tile 0.")
    if is_rgb(source) and settings.resize == "bilinear" and not (tile or search):
        # The engine resizes it, and a trip through Pillow would take longer than a GPU's network.
        size = source.shape[1], source.shape[0]
        target = settings.resized(*size)
        return Prepared(size, Input(source, target, _scaled(_given(proposals), size, target)))
    reducible = settings.resize == "antialias" and not tile and not search
    needed = settings.resized if reducible else None
    if isinstance(source, Sample):
        image, size = source.read(needed, settings.intensity), (source.width, source.height)
    else:
        image, size, _ = decode(source, needed=needed, intensity=settings.intensity)
    tiles = tile_windows(size, tile) if tile else []

    def make_input(part: Image.Image, size: Size, settings: InputConfig) -> Input:
        target, boxes = settings.resized(*size), None if search else _given(proposals)
        if search:
            from frcnn.proposals.cache import cached_search

            boxes = cached_search(part, config.search)
        # An image that needs tiles is too large to leave to the engine, which resizes in floats.
        if settings.resize == "antialias" or tiles:
            part = part.resize(target, Image.Resampling.BILINEAR, reducing_gap=3)
        return Input(np.asarray(part), target, _scaled(boxes, size, target))

    def cut(window: Window) -> Input:
        part = image.crop(window)
        return make_input(part, part.size, settings.for_tiles(tile or 0))

    return Prepared(size, make_input(image, size, settings), tiles, cut if tiles else None)


def _given(proposals: Proposals) -> Boxes | None:
    return None if proposals is None else checked_boxes(proposals, "The proposals")


def _scaled(boxes: Boxes | None, size: Size, target: Size) -> Boxes | None:
    if boxes is None:
        return None
    scaled = boxes * np.tile(np.divide(target, size), 2)
    return scaled.clip(0, np.tile(target, 2)).astype(np.float32)
