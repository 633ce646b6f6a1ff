"""Selective search's colour spaces, smoothing, and each pixel's histogram bins.

Images are planar, [C, H, W] float32 from 0 to 255.
"""

import numpy as np

from frcnn.jit import jit

COLOUR_BINS = 25
TEXTURE_BINS = 10
DIRECTIONS = 4  # each stands for two of the eight orientations, by its sign

_LEVELS = np.arange(256) / 255
_LINEAR = np.where(_LEVELS > 0.04045, ((_LEVELS + 0.055) / 1.055) ** 2.4, _LEVELS / 12.92)
_STEPS = np.arange(8192) / 8191
_LAB_CURVE = np.where(_STEPS > 0.008856, np.cbrt(_STEPS), 7.787 * _STEPS + 16 / 116)
_GAUSSIAN = np.exp(-0.5 * (np.arange(-2, 3) / 0.8) ** 2)
_GAUSSIAN = (_GAUSSIAN / _GAUSSIAN.sum()).astype(np.float32)


@jit(error_model="numpy")
def _hsv(rgb: np.ndarray) -> np.ndarray:
    out = np.empty(rgb.shape, np.float32)
    for i in range(rgb.shape[1]):
        r, g, b = np.float32(rgb[0, i]), np.float32(rgb[1, i]), np.float32(rgb[2, i])
        top = max(r, g, b)
        spread = top - min(r, g, b)
        sector = (6 if g < b else 0) if top == r else 2 if top == g else 4
        lean = g - b if top == r else b - r if top == g else r - g
        out[0, i] = (sector + lean / max(spread, np.float32(1))) * 42.5
        out[1, i] = 255 * spread / max(top, np.float32(1))
        out[2, i] = top
    return out


@jit()
def _lab(rgb: np.ndarray) -> np.ndarray:
    out = np.empty(rgb.shape, np.float32)
    for i in range(rgb.shape[1]):
        r, g, b = _LINEAR[rgb[0, i]], _LINEAR[rgb[1, i]], _LINEAR[rgb[2, i]]
        x = _LAB_CURVE[int((0.43395 * r + 0.37622 * g + 0.18983 * b) * 8191)]
        y = _LAB_CURVE[int((0.21267 * r + 0.71516 * g + 0.07217 * b) * 8191)]
        z = _LAB_CURVE[int((0.01776 * r + 0.10948 * g + 0.87276 * b) * 8191)]
        out[0, i] = (116 * y - 16) * 2.55
        out[1, i] = 500 * (x - y) + 128
        out[2, i] = 200 * (y - z) + 128
    return out


def convert(rgb: np.ndarray, space: str) -> np.ndarray:
    """An [H, W, 3] uint8 image in one of the spaces `hsv`, `lab`, `rgi`, `h` and `i`."""
    planes = np.ascontiguousarray(rgb.reshape(-1, 3).T)
    if space == "lab":
        out = _lab(planes)
    elif space in ("hsv", "h"):
        out = _hsv(planes)[: len(space)]
    else:
        grey = np.array([[0.299, 0.587, 0.114]]) @ planes
        shares = planes[:2] * (255 / np.maximum(planes.sum(0), 1))
        out = np.concatenate([shares, grey])[-len(space) :].astype(np.float32)
    return out.reshape(-1, *rgb.shape[:2])


@jit()
def smooth(image: np.ndarray) -> np.ndarray:
    """A Gaussian blur with σ = 0.8, which repeats the edges."""
    channels, height, width = image.shape
    out = np.empty_like(image)
    line = np.empty(width + 4, np.float32)
    for c in range(channels):
        for y in range(height):
            line[:] = 0
            for k in range(5):
                row = image[c, min(max(y + k - 2, 0), height - 1)]
                for x in range(width):
                    line[x + 2] += _GAUSSIAN[k] * row[x]
            line[:2], line[-2:] = line[2], line[-3]
            for x in range(width):
                out[c, y, x] = (
                    _GAUSSIAN[0] * (line[x] + line[x + 4])
                    + _GAUSSIAN[1] * (line[x + 1] + line[x + 3])
                    + _GAUSSIAN[2] * line[x + 2]
                )
    return out


@jit()
def pixel_bins(image: np.ndarray, smoothed: np.ndarray) -> np.ndarray:
    """[C, H × W, 1 + DIRECTIONS]: the colour bin, then each direction's signed derivative bin.

    Central differences of the smoothed image are Gaussian derivatives with σ = 1.
    """
    channels, height, width = image.shape
    bins = np.empty((channels, height * width, 1 + DIRECTIONS), np.uint8)
    gain, diagonal = np.float32(TEXTURE_BINS / 64), np.float32(0.5**0.5)
    for c in range(channels):
        for y in range(height):
            above, row, below = (
                smoothed[c, max(y - 1, 0)],
                smoothed[c, y],
                smoothed[c, min(y + 1, height - 1)],
            )
            for x in range(width):
                dx = (row[min(x + 1, width - 1)] - row[max(x - 1, 0)]) * gain
                dy = (below[x] - above[x]) * gain
                pixel = y * width + x
                bins[c, pixel, 0] = int(image[c, y, x] * np.float32(COLOUR_BINS / 256))
                for k, slope in enumerate((dx, (dx + dy) * diagonal, dy, (dy - dx) * diagonal)):
                    bins[c, pixel, 1 + k] = min(
                        max(int(slope + TEXTURE_BINS), 0), 2 * TEXTURE_BINS - 1
                    )
    return bins
