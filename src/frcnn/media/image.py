"""The one image decoder: any ordinary picture in, upright 8-bit RGB out."""

import os
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, UnidentifiedImageError

from frcnn.config import Intensity
from frcnn.errors import ImageError

ImageLike = str | os.PathLike[str] | BinaryIO | Image.Image | NDArray[np.generic]
Size = tuple[int, int]

EXAMPLE = Path(__file__).parents[1] / "assets" / "example.jpg"
MAX_PIXELS = 178_000_000
SUFFIXES = frozenset(
    {".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".png", ".bmp", ".tif", ".tiff", ".webp", ".gif"}
    | {".avif", ".pgm", ".ppm"}
)
# Pillow hands some other formats, such as EPS, to outside programs.
_FORMATS = ("JPEG", "PNG", "BMP", "TIFF", "WEBP", "GIF", "AVIF", "PPM")
_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}

# MAX_PIXELS is the limit. Pillow's refusal lies just above it, and its warning well below.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)


class Decoded(NamedTuple):
    image: Image.Image
    """RGB, and possibly smaller than `size`."""
    size: Size
    """The full width and height."""
    turned: bool
    """Whether EXIF orientation exchanged the width and height."""


def decode(
    source: ImageLike,
    *,
    needed: Callable[[int, int], Size] | None = None,
    upright: bool = True,
    intensity: Intensity | None = None,
) -> Decoded:
    """Read a path, binary file, PIL image or RGB array.

    `needed` maps the full size to the smallest that is of use, which lets a JPEG decode faster.
    """
    with _opened(source) as image:
        if image.width * image.height > MAX_PIXELS:
            raise Image.DecompressionBombError
        if not image.width or not image.height:
            raise ValueError("it has no pixels")
        if image.format == "TIFF":
            image.load()  # Pillow turns these upright by itself
        orientation = image.getexif().get(ExifTags.Base.Orientation, 1) if upright else 1
        width, height = image.size
        if needed and image is not source:
            image.draft(None, needed(width, height))
        image.load()
        rgb = _to_rgb(image)
    if orientation in _UPRIGHT:
        rgb = rgb.transpose(_UPRIGHT[orientation])
    turned = orientation in (5, 6, 7, 8)
    return Decoded(rgb, (height, width) if turned else (width, height), turned)


def read_image(source: ImageLike) -> Image.Image:
    """The whole image, upright, as RGB."""
    return decode(source).image


def find_image(name: str) -> Path:
    """The path, except that `example` means the bundled photo unless a file has that name."""
    return EXAMPLE if name == "example" and not Path(name).exists() else Path(name)


@contextmanager
def _opened(source: ImageLike) -> Iterator[Image.Image]:
    name = source if isinstance(source, str | os.PathLike) else "the image"
    try:
        if isinstance(source, Image.Image):
            yield source
        elif isinstance(source, np.ndarray):
            yield _from_array(source)
        elif isinstance(source, str | os.PathLike):
            with Path(source).open("rb") as file:
                yield Image.open(file, formats=_FORMATS)
        elif hasattr(source, "read"):
            yield Image.open(source, formats=_FORMATS)
        else:
            raise ValueError(f"it is a {type(source).__name__}, not a path, PIL image or array")
    except Image.DecompressionBombError as error:
        raise ImageError(
            f"Cannot read {name}: it is over the limit of {MAX_PIXELS:,} pixels. Cut or shrink it."
        ) from error
    except UnidentifiedImageError as error:
        raise ImageError(
            f"Cannot read {name}: it is damaged or not an image. Save it as JPEG or PNG."
        ) from error
    except (OSError, ValueError, SyntaxError, EOFError) as error:
        cause = getattr(error, "strerror", None) or error
        raise ImageError(f"Cannot read {name}: {cause}.") from error


def _from_array(pixels: NDArray[np.generic]) -> Image.Image:
    if pixels.ndim == 3 and pixels.shape[2] == 1:
        pixels = pixels[..., 0]
    if pixels.ndim not in (2, 3) or (pixels.ndim == 3 and pixels.shape[2] not in (3, 4)):
        raise ValueError(f"an array must be [height, width, 3], not {list(pixels.shape)}")
    return Image.fromarray(pixels if pixels.dtype == np.uint8 else _to_bytes(pixels))


def _to_bytes(pixels: NDArray[np.generic]) -> NDArray[np.uint8]:
    """Scale to 8 bits from the smallest usual range that holds the data: 12 bits stay visible."""
    values = np.nan_to_num(pixels.astype(np.float32), posinf=0, neginf=0)
    peak = float(values.max(initial=0))
    ranges = (1,) * (pixels.dtype.kind in "fb") + (255, 1023, 4095, 16383, 65535, peak)
    full = next(limit for limit in ranges if peak <= limit)
    return (values * (255 / full)).round().clip(0, 255).astype(np.uint8)


def _to_rgb(image: Image.Image) -> Image.Image:
    if image.mode == "F" or image.mode.startswith("I"):
        image = Image.fromarray(_to_bytes(np.asarray(image)))
    if image.has_transparency_data:
        white = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(white, image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")
