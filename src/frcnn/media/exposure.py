"""From deep, signed or float values to 8 bits."""

import math

import numpy as np
from numpy.typing import NDArray

from frcnn.config import Intensity

_USUAL_WHITES = 255, 1023, 4095, 16383, 65535
_NO_DATA = -9999, -32768
_BLOCKS = 100_000


def value_range(pixels: NDArray) -> Intensity:
    """The darkest and brightest value of [height, width, bands], without strays and gaps."""
    if min(pixels.shape[:2]) < 2:
        pixels = pixels.repeat(2, 0).repeat(2, 1)
    step = max(math.isqrt(pixels.size // _BLOCKS), 2)
    # A value counts only if a whole 2×2 block reaches it, which a hot or dead pixel cannot do.
    corners = [
        pixels[y : y - 1 or None : step, x : x - 1 or None : step] for y, x in np.ndindex(2, 2)
    ]
    blocks = np.stack(corners).reshape(4, -1).astype(np.float64)
    blocks = blocks[:, _measured(blocks).all(0)]
    if not blocks.size:
        return 0.0, 0.0
    filled = blocks[:, blocks.all(0)]
    if 2 * filled.size > blocks.size and np.ptp(filled) < filled.min() / 8:
        blocks = filled  # zeros far below a narrow band are padding
    low = np.quantile(blocks.max(0), 0.0001, method="higher")
    high = np.quantile(blocks.min(0), 0.9999, method="lower")
    return float(min(low, high)), float(max(low, high))


def usual_white(low: float, high: float, *, floats: bool) -> int | None:
    """The top of the smallest usual range that holds the values. Resized floats overshoot it."""
    whites, slack = ((1, *_USUAL_WHITES), 0.1) if floats else (_USUAL_WHITES, 0)
    return next((w for w in whites if low >= -slack * w and high <= (1 + slack) * w), None)


def exposure(low: float, high: float, *, floats: bool) -> Intensity:
    """A usual range if the values fill enough of it, and otherwise their own."""
    white = usual_white(low, high, floats=floats)
    if white and (high == low or high - low >= 0.4 * white):
        return 0.0, float(white)
    return (low, high) if high > low else (low - abs(low), high + abs(high))


def suits(intensity: Intensity, pixels: NDArray) -> bool:
    """False for an image on another scale than the mapping's, which would come out blank."""
    black, white = intensity
    step = max(math.isqrt(pixels.size // 1000), 1)
    values = pixels[::step, ::step].astype(np.float64)
    values = values[_measured(values) & (values != 0)]
    if not values.size:
        return True
    if pixels.dtype.kind == "f" and white > 16 and np.abs(values).max() < 1.5:
        return False
    return bool(2 * black - white < np.median(values) < 2 * white - black)


def to_bytes(pixels: NDArray, intensity: Intensity) -> NDArray[np.uint8]:
    black, white = intensity
    with np.errstate(over="ignore", invalid="ignore"):
        values = np.subtract(pixels, black, dtype=np.result_type(pixels.dtype, np.float32))
        values *= 255 / (white - black)
    np.fmin(np.fmax(values, 0, out=values), 255, out=values)  # unlike clip, these drop NaN
    return values.round(out=values).astype(np.uint8)


def _measured(values: NDArray) -> NDArray[np.bool_]:
    """False for NaN, infinity, and the numbers that rasters use for a gap."""
    return (np.abs(values) < 1e30) & ~np.isin(values, _NO_DATA)
