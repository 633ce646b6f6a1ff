"""TIFF's pages, bands and depths, through tifffile."""

import logging
import math
from itertools import islice
from pathlib import Path
from typing import BinaryIO

import numpy as np
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC, PREDICTOR, TiffFile, TiffPage

from frcnn.errors import needs_extra
from frcnn.media.raster import Raster, is_transparency

_COLOURS: dict[int, int] = {
    PHOTOMETRIC.MINISWHITE: 1,
    PHOTOMETRIC.MINISBLACK: 1,
    PHOTOMETRIC.RGB: 3,
}
_BUILT_IN = COMPRESSION.NONE, COMPRESSION.ADOBE_DEFLATE, COMPRESSION.DEFLATE, COMPRESSION.PACKBITS
_MAX_BANDS = 16
_MAX_BYTES = 1 << 32

# Failures are reported once, in our own words.
for _library in ("tifffile", "PIL.TiffImagePlugin"):
    logging.getLogger(_library).addHandler(logging.NullHandler())


def open_tiff(file: BinaryIO | Path) -> TiffFile:
    return TiffFile(file, name="image")


def picture_pages(tiff: TiffFile, most: int | None = None) -> list[int]:
    """The pages that are pictures in their own right, not previews or masks of another."""
    # Counting first breaks a damaged file's circle of pages, which iterating would follow.
    pages = (tiff.pages[n].aspage() for n in range(1 if _bands_last(tiff) else len(tiff.pages)))
    pictures = (n for n, page in enumerate(pages) if not (page.is_reduced or page.is_mask))
    return list(islice(pictures, most)) or [0]


def read_page(tiff: TiffFile, page: TiffPage) -> Raster | None:
    """None for the kinds that Pillow reads better: palettes, inks, and compressed 8-bit."""
    if page.subifds and page.is_reduced:
        raise ValueError("it is a camera's raw file. Develop it, and save it as JPEG or TIFF")
    if page.nbytes > _MAX_BYTES:
        raise ValueError(f"its bands are over the limit of {_MAX_BYTES >> 30} GiB. Cut it")
    if not _bands_last(tiff) and _suits_pillow(page):
        return None
    if len(page.dataoffsets) < math.prod(page.chunked):
        raise ValueError("it is damaged, and lacks some of its pixels")
    if page.compression not in _BUILT_IN or page.predictor > PREDICTOR.HORIZONTAL:
        with needs_extra():
            import imagecodecs  # noqa: F401
    if _bands_last(tiff):
        pixels = tiff.asarray(maxworkers=1)
    else:
        # Stored as [planes, depth, height, width, samples], with planes or samples being 1.
        stored = page.asarray(squeeze=False, maxworkers=1)[:, 0]
        pixels = np.moveaxis(stored, 0, 2).reshape(*stored.shape[1:3], -1)
    if pixels.dtype != np.uint8 and page.nodata:
        pixels = np.where(pixels == page.nodata, np.float32("nan"), pixels)
    if page.photometric == PHOTOMETRIC.MINISWHITE:
        pixels = (2**page.bitspersample - 1 if pixels.dtype.kind == "u" else 0) - pixels
    has_alpha = any(page.extrasamples[:1]) and is_transparency(pixels[..., -1])
    orientation = int(page.tags.valueof("Orientation", 1))
    return Raster.of(pixels, has_alpha=has_alpha, orientation=orientation)


def _suits_pillow(page: TiffPage) -> bool:
    colours = _COLOURS.get(page.photometric)
    if not colours or np.max(page.bitspersample) < 8:
        return True
    packed = page.samplesperpixel == colours and page.compression != COMPRESSION.NONE
    return page.dtype == np.uint8 and (packed or page.extrasamples == (EXTRASAMPLE.ASSOCALPHA,))


def _bands_last(tiff: TiffFile) -> bool:
    """tifffile saves an array of [height, width, 5] as a page for each row."""
    first = tiff.pages.first
    narrow = first.samplesperpixel == 1 and first.imagewidth <= _MAX_BANDS < first.imagelength
    return narrow and first.is_shaped and len(tiff.series[0].shape) == 3
