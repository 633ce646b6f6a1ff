"""The one image decoder: any ordinary picture in, upright 8-bit RGB out."""

import io
import os
import struct
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, NamedTuple, TypeGuard

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, UnidentifiedImageError
from PIL.JpegImagePlugin import JpegImageFile
from PIL.TiffImagePlugin import TiffImageFile

from frcnn.config import Intensity
from frcnn.errors import ImageError, needs_extra
from frcnn.media.raster import Raster, is_transparency
from frcnn.media.signatures import HEAD, is_deep_png, is_heic, is_tiff, unreadable


@dataclass(frozen=True)
class Page:
    """One picture of a TIFF that has several."""

    path: Path
    index: int

    def __str__(self) -> str:
        return f"{self.path} page {self.index}"


ImageLike = str | os.PathLike[str] | Page | BinaryIO | Image.Image | NDArray[np.generic]
Size = tuple[int, int]

EXAMPLE = Path(__file__).parents[1] / "assets" / "example.jpg"
MAX_PIXELS = 178_000_000
DEEP_SUFFIXES = ".png", ".tif", ".tiff", ".pgm", ".ppm"
SUFFIXES = frozenset(
    {".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".bmp", ".webp", ".gif", ".avif", ".heic", ".heif"}
    | {*DEEP_SUFFIXES}
)
# Pillow hands some other formats, such as EPS, to outside programs.
_FORMATS = ("JPEG", "PNG", "BMP", "TIFF", "WEBP", "GIF", "AVIF", "PPM")
_FIRST_PAGE = "Of a TIFF with several pages, only the first is used. `frcnn detect` reads them all."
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
    `intensity` maps deep values to 8 bits. Without it, each image is exposed by its own.
    """
    with _opened(source) as image:
        if isinstance(image, Raster):
            orientation, image = image.orientation, image.to_image(intensity)
            width, height = image.size
        else:
            orientation, (width, height) = _orientation(image), image.size
            if needed and image is not source:
                image.draft(None, needed(width, height))
            image = _loaded(image)
        rgb = _to_rgb(image)
    if upright and orientation in _UPRIGHT:
        rgb = rgb.transpose(_UPRIGHT[orientation])
    turned = upright and orientation in (5, 6, 7, 8)
    return Decoded(rgb, (height, width) if turned else (width, height), turned)


def is_rgb(source: object) -> TypeGuard[NDArray[np.uint8]]:
    """Whether it is an array that `decode` would leave as it is."""
    if not isinstance(source, np.ndarray) or source.dtype != np.uint8:
        return False
    return source.shape[2:] == (3,) and 0 < source.size <= 3 * MAX_PIXELS


def read_image(source: ImageLike, intensity: Intensity | None = None) -> Image.Image:
    """The whole image, upright, as RGB."""
    return decode(source, intensity=intensity).image


def deep_pixels(source: ImageLike) -> NDArray | None:
    """The values of an image that has more than 8 bits, as [height, width, 1 or 3]."""
    with _opened(source) as image:
        return image.colour if isinstance(image, Raster) and image.is_deep else None


def pages(path: Path) -> list[Page]:
    """The pictures of a TIFF that has several. For any other file, nothing."""
    if path.suffix.lower() not in (".tif", ".tiff"):
        return []
    from frcnn.media.tiff import open_tiff, picture_pages

    try:
        with _explained(path), open_tiff(path) as tiff:
            indices = picture_pages(tiff)
    except ImageError:
        return []  # decoding it says why
    return [Page(path, index) for index in indices] if len(indices) > 1 else []


def is_animation(path: Path) -> bool:
    if path.suffix.lower() not in (".gif", ".webp"):
        return False
    try:
        with _opened(path) as image:
            return getattr(image, "is_animated", False)
    except ImageError:
        return False


def find_image(name: str) -> Path:
    """The path, except that `example` means the bundled photo unless a file has that name."""
    return EXAMPLE if name == "example" and not Path(name).exists() else Path(name)


@contextmanager
def _explained(source: ImageLike) -> Iterator[None]:
    name = source if isinstance(source, str | os.PathLike | Page) else "the image"
    try:
        yield
    except Image.DecompressionBombError as error:
        raise ImageError(
            f"Cannot read {name}: it is over the limit of {MAX_PIXELS:,} pixels. Cut or shrink it."
        ) from error
    except (OSError, ValueError, SyntaxError, EOFError) as error:
        cause = " ".join(str(getattr(error, "strerror", None) or error).split()).rstrip(".")
        raise ImageError(f"Cannot read {name}: {cause}.") from error
    except (RuntimeError, LookupError, TypeError, ArithmeticError, struct.error) as error:
        raise ImageError(f"Cannot read {name}: it is damaged ({error}).") from error


@contextmanager
def _opened(source: ImageLike) -> Iterator[Image.Image | Raster]:
    """An image that Pillow has yet to decode, or the values of one that it cannot hold."""
    with _explained(source), ExitStack() as stack:
        if isinstance(source, Image.Image):
            yield _from_pillow(source)
        elif isinstance(source, np.ndarray):
            yield _from_array(source)
        elif isinstance(source, Page):
            yield _from_tiff(stack.enter_context(source.path.open("rb")), source.index)
        elif isinstance(source, str | os.PathLike):
            yield _from_file(stack.enter_context(Path(source).open("rb")))
        elif hasattr(source, "read"):
            seekable = hasattr(source, "seekable") and source.seekable()
            yield _from_file(source if seekable else io.BytesIO(source.read()))
        else:
            raise ValueError(f"it is a {type(source).__name__}, not a path, PIL image or array")


def _from_file(file: BinaryIO) -> Image.Image | Raster:
    file.seek(0)
    head = file.read(HEAD)
    file.seek(0)
    if is_tiff(head):
        return _from_tiff(file, None)
    if is_heic(head):
        return _from_heic(file)
    try:
        image = _from_pillow(Image.open(file, formats=_FORMATS))
    except UnidentifiedImageError as error:
        raise ValueError(unreadable(head)) from error
    if is_deep_png(head) and not isinstance(image, Raster):
        with needs_extra():
            from imagecodecs import png_decode
        orientation = _orientation(image)
        file.seek(0)
        return Raster.of(png_decode(file.read()), has_alpha=True, orientation=orientation)
    return image


def _from_tiff(file: BinaryIO, index: int | None) -> Image.Image | Raster:
    from frcnn.media.tiff import open_tiff, picture_pages, read_page

    with open_tiff(file) as tiff:
        if index is None:
            index, *others = picture_pages(tiff, most=2)
            if others:
                warnings.warn(_FIRST_PAGE, stacklevel=1)
        page = tiff.pages[index].aspage()
        _check_size(int(page.imagewidth), int(page.imagelength))
        if raster := read_page(tiff, page):
            return raster
    try:
        image = Image.open(file, formats=_FORMATS)
    except UnidentifiedImageError as error:
        raise ValueError("its kind of TIFF is not supported. Save it as RGB or grey") from error
    image.seek(index)
    return _from_pillow(image)


def _from_heic(file: BinaryIO) -> Image.Image:
    try:
        import pillow_heif
    except ImportError as error:
        raise ValueError(
            "it is a HEIC photo. Save it as JPEG, or run: pip install pillow-heif"
        ) from error
    photo = pillow_heif.open_heif(file)
    _check_size(*photo.size)
    return photo.to_pillow()


def _from_pillow(image: Image.Image) -> Image.Image | Raster:
    _check_size(*image.size)
    if image.mode == "F" or image.mode.startswith("I"):
        return Raster.of(np.asarray(image), has_alpha=False, orientation=_orientation(image))
    if isinstance(image, TiffImageFile) and image.mode == "RGBA":
        pixels = np.asarray(image)
        declared = ExifTags.Base.ExtraSamples in image.tag_v2
        return Raster.of(pixels, has_alpha=declared and is_transparency(pixels[..., 3]))
    return image


def _from_array(pixels: NDArray[np.generic]) -> Raster:
    if pixels.ndim not in (2, 3) or pixels.shape[2:] not in ((), (1,), (3,), (4,)):
        raise ValueError(f"an array must be [height, width, 3], not {list(pixels.shape)}")
    _check_size(pixels.shape[1], pixels.shape[0])
    has_alpha = pixels.shape[2:] == (4,) and is_transparency(pixels[..., 3])
    return Raster.of(pixels, has_alpha=has_alpha, in_memory=True)


def _check_size(width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        raise Image.DecompressionBombError
    if not width or not height:
        raise ValueError("it has no pixels")


def _orientation(image: Image.Image) -> int:
    if image.format == "TIFF":
        image.load()  # Pillow turns these upright by itself
    return image.getexif().get(ExifTags.Base.Orientation, 1)


def _loaded(image: Image.Image) -> Image.Image:
    """Cameras and downloads leave JPEGs without their last bytes, which every viewer forgives."""
    try:
        image.load()
    except OSError as error:
        if not isinstance(image, JpegImageFile) or not image.fp or "truncated" not in str(error):
            raise
        image.fp.seek(0)
        image = Image.open(io.BytesIO(image.fp.read() + b"\xff\xd9"), formats=["JPEG"])
        # The decoder paints what is missing in the middle grey.
        grey = np.isin(np.asarray(image)[::-1], (127, 128)).reshape(image.height, -1).all(1)
        if (lost := np.cumprod(grey).mean()) > 0.02:
            raise ValueError(f"it is truncated, and lacks {lost:.0%} of its rows") from error
    return image


def _to_rgb(image: Image.Image) -> Image.Image:
    if image.has_transparency_data:
        white = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(white, image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")
