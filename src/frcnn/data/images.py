"""Checking each labelled image: that it is there, decodes, and has the size its labels assume."""

import hashlib
import math
from collections.abc import Callable
from pathlib import Path

import msgspec
from PIL import ExifTags

from frcnn.data.finder import ImageFinder
from frcnn.data.labels import Entry, Labels
from frcnn.data.sample import image_file
from frcnn.data.scenes import thumbnail
from frcnn.errors import DataError, ImageError
from frcnn.media.image import MAX_PIXELS, ImageLike, decode
from frcnn.parallel import map_ahead
from frcnn.progress import track


class Found(msgspec.Struct, gc=False):
    """An entry's image."""

    file: str | Path
    width: int
    height: int
    scale: tuple[float, float] = (1.0, 1.0)
    """What takes the entry's boxes to pixels."""
    upright: bool = True
    digest: str = ""
    thumbnail: bytes = b""
    fetch: Callable[[], ImageLike] | None = None


class Facts(msgspec.Struct, array_like=True, gc=False):
    """What decoding an image showed."""

    width: int
    height: int
    turned: bool
    orientation: int
    digest: str
    thumbnail: bytes

    def found(self, file: Path) -> Found:
        return Found(file, self.width, self.height, digest=self.digest, thumbnail=self.thumbnail)


def states_size(entry: Entry) -> bool:
    return entry.width >= 1 and entry.height >= 1 and entry.width * entry.height <= MAX_PIXELS


def as_stated(entry: Entry) -> Found:
    """The image as its labels describe it, unseen."""
    found = Found(entry.image or entry.source, int(entry.width), int(entry.height))
    if entry.relative:
        found.scale = entry.width, entry.height
    return found


def inspect_images(labels: Labels, finder: ImageFinder) -> tuple[list[Found | None], list[Path]]:
    """Each entry's image, or None where it is unusable; and the images that have no labels."""
    paths, claimed = _pair(labels, finder)

    def attempt(path: Path | None) -> Facts | str | None:
        try:
            return examine(path) if path else None
        except (ImageError, DataError) as error:
            return str(error).removeprefix(f"Cannot read {path}: ")

    results = track(map_ahead(attempt, paths), "Checking images", len(paths))
    images: list[Found | None] = []
    for entry, path, result in zip(labels.entries, paths, results, strict=True):
        if path and isinstance(result, str):
            labels.leave_out(path, f"cannot be read: {result}", "unreadable image")
        usable = path and isinstance(result, Facts)
        images.append(
            _reconcile(entry, result.found(path), result.turned, labels) if usable else None
        )
    # An image whose label file is unusable has been reported once already.
    spoilt = {file.stem for file, _ in labels.lost_images}
    return images, [i for i in finder.images if i not in claimed and i.stem not in spoilt]


def _pair(labels: Labels, finder: ImageFinder) -> tuple[list[Path | None], set[Path]]:
    """Give each entry its image. Within a split, an image goes to one entry only."""
    paths: list[Path | None] = [None] * len(labels.entries)
    claims: dict[Path, list[tuple[int, int]]] = {}
    for index, entry in enumerate(labels.entries):
        try:
            path, agreement = finder.find(entry)
            claims.setdefault(path, []).append((-agreement, index))
        except ImageError as error:
            if entry.splits and entry.pairing != "embedded":
                labels.leave_out(entry.source, str(error), "missing image")
        if entry.splits and entry.pairing == "embedded":
            paths[index] = entry.source
    for path, rivals in claims.items():
        owners: dict[str, Entry] = {}
        for _, index in sorted(rivals):
            entry = labels.entries[index]
            if not entry.splits or entry.pairing == "embedded":
                continue
            if owner := next((owners[split] for split in entry.splits if split in owners), None):
                labels.leave_out(
                    entry.source,
                    f"labels {path.name}, as {owner.source} already does; keep one set of labels",
                )
            else:
                paths[index] = path
                owners |= dict.fromkeys(entry.splits, entry)
    return paths, set(claims)


def examine(path: Path) -> Facts:
    source = image_file(path)
    facts = examine_pixels(source, "")
    with source.open("rb") if isinstance(source, Path) else source as file:
        file.seek(0)
        facts.digest = hashlib.sha1(file.read(), usedforsecurity=False).hexdigest()
    return facts


def examine_pixels(source: ImageLike, digest: str) -> Facts:
    image, size, turned = decode(source, needed=lambda width, height: (16, 16))
    orientation = image.getexif().get(ExifTags.Base.Orientation)
    return Facts(
        *size, turned, orientation if orientation in range(2, 9) else 1, digest, thumbnail(image)
    )


def _reconcile(entry: Entry, found: Found, turned: bool, labels: Labels) -> Found | None:
    """Settle which frame the boxes are in, from the size that the labels recorded."""
    if states_size(entry) and (entry.width, entry.height) != (found.width, found.height):

        def fits(width: int, height: int) -> bool:
            slack = 1 / min(width, height, entry.width, entry.height)
            return math.isclose(width / height, entry.width / entry.height, rel_tol=slack)

        if turned and not fits(found.width, found.height) and fits(found.height, found.width):
            found.width, found.height, found.upright = found.height, found.width, False
        sizes = (
            f"says that {Path(found.file).name} is {entry.width:g}×{entry.height:g}, "
            f"but it is {found.width}×{found.height}"
        )
        if not fits(found.width, found.height):
            labels.leave_out(
                entry.source, f"{sizes}; left out until the two agree", "image size", found.file
            )
            return None
        if (entry.width, entry.height) != (found.width, found.height):
            labels.report(
                entry.source, f"{sizes}; its boxes are scaled to fit", "image size", found.file
            )
            found.scale = found.width / entry.width, found.height / entry.height
    if entry.relative:
        found.scale = found.width, found.height
    return found
