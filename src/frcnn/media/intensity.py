"""Fitting one intensity mapping to a set of deep, signed or float images."""

from collections.abc import Iterable
from pathlib import PurePath

import numpy as np

from frcnn.config import Intensity
from frcnn.errors import ImageError
from frcnn.media.exposure import exposure, value_range
from frcnn.media.image import DEEP_SUFFIXES, ImageLike, deep_pixels
from frcnn.parallel import map_ahead

_SAMPLE = 64


def fit_intensity(sources: Iterable[ImageLike]) -> Intensity | None:
    """The values that become black and white, from a sample. None if the images have 8 bits."""
    maybe_deep = [
        source
        for source in sources
        if not isinstance(source, str | PurePath) or str(source).lower().endswith(DEEP_SUFFIXES)
    ]
    sample = maybe_deep[:: len(maybe_deep) // _SAMPLE + 1]
    measured = [found for found in map_ahead(_measure, sample, workers=2) if found]
    if not measured:
        return None
    lows, highs, floats = np.array(measured).T
    low, high = np.quantile(lows, 0.1, method="nearest"), np.quantile(highs, 0.9, method="nearest")
    # A few odd images may widen the range, but not so far that they flatten all the others.
    reach = (high - low) / 2 or np.inf
    low, high = lows[lows >= low - reach].min(), highs[highs <= high + reach].max()
    return exposure(float(low), float(high), floats=bool(floats.any()))


def _measure(source: ImageLike) -> tuple[float, float, bool] | None:
    try:
        pixels = deep_pixels(source)
    except ImageError:
        return None  # checking the dataset names it
    return None if pixels is None else (*value_range(pixels), pixels.dtype.kind == "f")
