"""Pixels as an array, for what Pillow cannot hold: deep colour, floats and extra bands."""

from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from frcnn.config import Intensity
from frcnn.media.exposure import exposure, suits, to_bytes, usual_white, value_range


class Raster(NamedTuple):
    colour: NDArray
    """[height, width, 1 or 3]."""
    alpha: NDArray | None = None
    orientation: int = 1
    in_memory: bool = False
    """Whether a program handed it over. Its 0 to 1, or 0 to 255, is then an ordinary photo."""

    @classmethod
    def of(cls, pixels: NDArray, *, has_alpha: bool, **fields: int) -> Self:
        """From [height, width] or [height, width, bands]. Of many bands, the first three show."""
        pixels = np.atleast_3d(pixels)
        if pixels.dtype.kind not in "biuf":
            raise ValueError(f"its values are {pixels.dtype}, not real numbers")
        if pixels.dtype == bool:
            pixels = pixels * np.uint8(255)
        colours = 3 if pixels.shape[2] >= 3 else 1
        alpha = pixels[..., colours] if has_alpha and pixels.shape[2] == colours + 1 else None
        return cls(pixels[..., :colours], alpha, **fields)  # type: ignore[arg-type]

    @property
    def is_deep(self) -> bool:
        return self.colour.dtype != np.uint8

    def to_image(self, intensity: Intensity | None) -> Image.Image:
        """In 8 bits: by the model's mapping if that suits it, and otherwise by its own values."""
        pixels = self.colour
        if self.is_deep:
            self._refuse_normalised(intensity)
            fitted = intensity if intensity and suits(intensity, pixels) else self._exposure()
            pixels = to_bytes(pixels, fitted)
        image = Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)
        if self.alpha is not None:
            opaque = usual_white(0, self.alpha.max(), floats=self.alpha.dtype.kind == "f") or 1
            image.putalpha(Image.fromarray(to_bytes(self.alpha, (0, opaque))))
        return image

    def _exposure(self) -> Intensity:
        (low, high), floats = value_range(self.colour), self.colour.dtype.kind == "f"
        white = usual_white(low, high, floats=floats)
        if self._is_photo and white and white <= 255:
            return 0, white
        return exposure(low, high, floats=floats)

    @property
    def _is_photo(self) -> bool:
        return self.in_memory and self.colour.shape[2] == 3

    def _refuse_normalised(self, intensity: Intensity | None) -> None:
        if (
            self._is_photo
            and self.colour.dtype.kind == "f"
            and not (intensity and intensity[0] < 0)
        ):
            low, high = value_range(self.colour)
            if low < -0.1 * max(high, 1):
                raise ValueError(
                    f"its values run from {low:.3g} to {high:.3g}, so it looks normalised. "
                    "Pass the pixels as they were before, from 0 to 255 or from 0 to 1"
                )


def is_transparency(band: NDArray) -> bool:
    """Mapping tools call any fourth band alpha. A real one is mostly opaque, clear or even."""
    values = band[:: len(band) // 64 + 1, :: band.shape[1] // 64 + 1]
    between = (values > 0) & (values < values.max())
    return bool(between.mean() < 0.5)
