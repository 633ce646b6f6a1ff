"""A labelled image: what every reader leads to, and what training and scoring consume."""

import io
from collections.abc import Callable
from pathlib import Path
from typing import BinaryIO, Self

import msgspec
import numpy as np
from numpy.typing import NDArray
from PIL import Image

from frcnn.config import Intensity
from frcnn.data.formats.parsing import read_json
from frcnn.detections import Detections
from frcnn.media.image import ImageLike, Size, decode

Boxes = NDArray[np.float32]


class Sample(msgspec.Struct, frozen=True, eq=False, gc=False):
    file: str | Path
    """The image, or the LabelMe file that holds it."""
    width: int
    height: int
    boxes: NDArray[np.float32]
    """[N, 4] continuous x1, y1, x2, y2 inside the `width` × `height` image, each with an area."""
    labels: NDArray[np.int64]
    """[N], indices into the dataset's classes."""
    ignore: NDArray[np.bool_]
    """[N], true for crowd and difficult regions: neither object nor background."""
    id: int | str
    """The image's id in its label file, else its file stem."""
    areas: NDArray[np.float32] | None = None
    """[N], where the labels state areas of their own, as COCO's masks do."""
    upright: bool = True
    """False if the labels were drawn on the stored pixels, without their EXIF rotation."""
    digest: str = ""
    """A hash of the file's content, if the image has been checked."""
    unasked: tuple[int, ...] = ()
    """The classes that its own dataset does not label, and that it may therefore hold unboxed."""
    thumbnail: bytes = b""
    """A few cells of colour, to know near-identical images by, if the image has been checked."""
    fetch: Callable[[], ImageLike] | None = None
    """Gives an image that a program holds. `file` is then only a name for messages."""
    scores: NDArray[np.float32] | None = None
    """[N], where a model drew the boxes."""
    classless: NDArray[np.bool_] | None = None
    """[N], if some ignored regions hold for every class, whatever their label."""

    @classmethod
    def drafted(cls, file: str | Path, found: Detections) -> Self:
        """An image that a model has labelled."""
        objects = found.boxes, found.labels, np.zeros(len(found), bool)
        return cls(file, found.width, found.height, *objects, Path(file).stem, scores=found.scores)

    @property
    def path(self) -> Path:
        """Made on demand: making them all takes as long as parsing a large label file."""
        return Path(self.file)

    def open(self) -> ImageLike:
        """The image, ready for `decode`."""
        return self.fetch() if self.fetch else image_file(self.path)

    def read(
        self, needed: Callable[[int, int], Size] | None = None, intensity: Intensity | None = None
    ) -> Image.Image:
        """The pixels that the boxes refer to, possibly reduced as far as `needed` allows."""
        return decode(self.open(), needed=needed, upright=self.upright, intensity=intensity).image


class _Holder(msgspec.Struct, rename="camel"):
    image_data: bytes | None = None


def image_file(path: Path) -> Path | BinaryIO:
    """The image at `path`, which a LabelMe file holds inside it."""
    if path.suffix.lower() == ".json":
        return io.BytesIO(read_json(path, _Holder).image_data or b"")
    return path
